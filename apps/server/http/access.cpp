#include "apps/server/http/access.hpp"

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>

#include "apps/server/http/refusal.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::server {
namespace {

using sdk::Status;

// Digests have one length, so comparing them shows nothing of the key's.
std::string key_digest(const std::string& key, std::string_view kind) {
  if (key.empty() || !std::ranges::all_of(key, [](char c) { return c > ' ' && c <= '~'; })) {
    sdk::fail(Status::kBadArgument, "the ", kind,
              " key must be one or more ASCII characters, without spaces or line breaks");
  }
  return sha256(key);
}

// Empty if there is none.
std::string_view bearer_token(const HttpRequest& request) {
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view value = request.header("authorization");
  return sdk::lower_case(value.substr(0, kScheme.size())) == kScheme ? value.substr(kScheme.size()) : "";
}

bool carries(const HttpRequest& request, const std::string& digest) {
  return CRYPTO_memcmp(sha256(bearer_token(request)).data(), digest.data(), digest.size()) == 0;
}

// Whom a proxy says that it speaks for. Empty if no proxy has named itself.
std::string forwarded_for(const HttpRequest& request) {
  std::string clients;
  for (const std::string_view name : {"x-forwarded-for", "x-real-ip", "forwarded"}) {
    if (request.headers.contains(name)) clients += sdk::concat('\n', name, ':', request.header(name));
  }
  return clients;
}

bool lists(const std::vector<std::string>& allowed, std::string_view name) {
  return std::ranges::any_of(allowed,
                             [&](const std::string& entry) { return entry == "*" || entry == name; });
}

// As a browser writes it: in lower case, without the scheme's own port or a final slash.
std::string normal_origin(const std::string& given) {
  std::string origin = sdk::lower_case(given);
  if (origin.ends_with('/')) origin.pop_back();
  const size_t scheme_end = origin.find("://");
  if (origin != "*" && (scheme_end == std::string::npos || scheme_end + 3 == origin.size() ||
                        origin.find_first_of("/*, ", scheme_end + 3) != std::string::npos)) {
    sdk::fail(Status::kBadArgument,
              "--allow-origin needs * or an origin such as https://example.com:8443, not '", given, "'");
  }
  if ((origin.starts_with("http:") && origin.ends_with(":80")) ||
      (origin.starts_with("https:") && origin.ends_with(":443"))) {
    origin.resize(origin.rfind(':'));
  }
  return origin;
}

// "[::1]:80" gives "::1".
std::string without_port(std::string_view host) {
  return sdk::lower_case(host.starts_with('[') ? host.substr(1, host.find(']') - 1)
                                               : host.substr(0, host.find(':')));
}

bool is_address(const std::string& name) {
  in6_addr address{};
  return ::inet_pton(AF_INET, name.c_str(), &address) == 1 ||
         ::inet_pton(AF_INET6, name.c_str(), &address) == 1;
}

}  // namespace

std::string sha256(std::string_view text) {
  unsigned char bytes[SHA256_DIGEST_LENGTH];
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), bytes);
  return {std::begin(bytes), std::end(bytes)};
}

Access::Access(const Keys& keys, std::vector<std::string> origins, std::vector<std::string> hosts)
    : origins_(std::move(origins)), hosts_(std::move(hosts)) {
  for (const std::string& key : keys.api) key_digests_.push_back(key_digest(key, "API"));
  if (keys.admin) admin_digest_ = key_digest(*keys.admin, "admin");
  for (std::string& origin : origins_) origin = normal_origin(origin);
  for (std::string& host : hosts_) {
    if (host.empty() ||
        (host != "*" && !is_address(host) && host.find_first_of(":/*, ") != std::string::npos)) {
      sdk::fail(Status::kBadArgument, "a host is one name, without a scheme or port, not '", host, "'");
    }
    host = sdk::lower_case(host);
  }
}

std::optional<size_t> Access::find_key(const HttpRequest& request) const {
  for (size_t i = 0; i < key_digests_.size(); ++i) {
    if (carries(request, key_digests_[i])) return i;
  }
  if (admin_digest_ && carries(request, *admin_digest_)) return key_digests_.size();
  return std::nullopt;
}

void Access::require_key(const HttpRequest& request) const {
  if (!has_key() || find_key(request)) return;
  throw Refusal(401,
                bearer_token(request).empty()
                    ? "this server needs an API key: send the header 'Authorization: Bearer KEY'"
                    : "the API key is wrong",
                "", "invalid_api_key");
}

bool Access::is_admin(const HttpRequest& request) const {
  if (admin_digest_) return carries(request, *admin_digest_);
  return !has_key() && request.peer_is_loopback && forwarded_for(request).empty();
}

void Access::require_admin(const HttpRequest& request) const {
  if (is_admin(request)) return;
  throw Refusal(
      403,
      admin_digest_
          ? "this changes the server for all its clients, so it needs the admin key"
          : "this changes the server for all its clients, so it needs an admin key; --admin-key sets one",
      "", "admin_key_required");
}

// A client can write a proxy's headers itself, so they only divide those who share the peer's address.
std::string Access::identify(const HttpRequest& request) const {
  if (const std::optional<size_t> key = find_key(request)) return sdk::concat("key ", *key);
  return sdk::concat("address ", request.peer, forwarded_for(request));
}

void Access::require_allowed_origin(const HttpRequest& request) const {
  if (!request.headers.contains("origin")) return;
  const std::string origin = sdk::lower_case(request.header("origin"));
  const std::string host = sdk::lower_case(request.header("host"));
  // A proxy in front may have added TLS.
  if (origin == "http://" + host || origin == "https://" + host || lists(origins_, origin)) return;
  throw Refusal(403,
                sdk::concat("pages from '", origin, "' may not use this server; --allow-origin lets them"),
                "", "origin_not_allowed");
}

void Access::require_known_host(const HttpRequest& request) const {
  if (has_key() || !request.headers.contains("host")) return;
  const std::string name = without_port(request.header("host"));
  if (name == "localhost" || name.ends_with(".localhost") || is_address(name) || lists(hosts_, name)) return;
  throw Refusal(403,
                sdk::concat("this server does not answer to the name '", name, "'; --allow-host lets it"), "",
                "host_not_allowed");
}

void Access::add_cors_headers(const HttpRequest& request, HttpResponse& response) const {
  if (origins_.empty()) return;
  response.headers["Vary"] = "Origin";
  const std::string_view origin = request.header("origin");
  if (origin.empty() || !lists(origins_, sdk::lower_case(origin))) return;
  response.headers["Access-Control-Allow-Origin"] = origin;
  if (request.method != "OPTIONS") return;
  response.headers["Access-Control-Allow-Methods"] = "GET, POST";
  // OpenAI's JavaScript client sends a dozen headers of its own.
  response.headers["Access-Control-Allow-Headers"] = request.header("access-control-request-headers");
  response.headers["Access-Control-Max-Age"] = "600";
}

}  // namespace aprhost::server

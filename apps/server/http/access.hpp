// Who may use the server: the keys, and which web pages.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/server/http/http.hpp"

namespace aprhost::server {

// 32 bytes.
std::string sha256(std::string_view text);

struct Keys {
  std::vector<std::string> api;  // If there are any, a client needs one of them, or the admin key.
  std::optional<std::string> admin;
};

// Immutable. Each check throws a Refusal.
class Access {
 public:
  // `origins` are like "https://example.com:8443", and `hosts` are names without a port; "*" allows all.
  // Throws kBadArgument for one that could never match, and for a key that no header could carry.
  Access(const Keys& keys, std::vector<std::string> origins, std::vector<std::string> hosts);

  bool has_key() const { return !key_digests_.empty(); }
  void require_key(const HttpRequest& request) const;

  // Whether it may change the server for everyone. That takes the admin key, or on a server without any key
  // a client on this machine that no proxy speaks for.
  bool is_admin(const HttpRequest& request) const;
  void require_admin(const HttpRequest& request) const;

  // Tells clients apart: by their key, or without one by their address.
  std::string identify(const HttpRequest& request) const;

  // A browser sends some requests of a foreign page without asking first, so withholding CORS headers is not
  // enough. It does name the page's origin in every request that is not a GET or whose answer the page can
  // read.
  void require_allowed_origin(const HttpRequest& request) const;

  // A page whose own name was made to point at this server (DNS rebinding) counts as the same origin, and
  // shows only in the Host header. It cannot know the key, so with a key any name will do.
  void require_known_host(const HttpRequest& request) const;

  // Lets a page of an allowed origin read the response.
  void add_cors_headers(const HttpRequest& request, HttpResponse& response) const;

 private:
  // The admin key counts after the others.
  std::optional<size_t> find_key(const HttpRequest& request) const;

  std::vector<std::string> key_digests_;
  std::optional<std::string> admin_digest_;
  std::vector<std::string> origins_;
  std::vector<std::string> hosts_;
};

}  // namespace aprhost::server

#include "libs/hub/remote.hpp"

#include <charconv>

#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "libs/hub/reference.hpp"

namespace aprhost::hub {
namespace {

using sdk::fail;
using sdk::Status;

constexpr int kMaxListingPages = 1000;
constexpr size_t kMaxListingBytes = size_t{64} << 20;

// What the responses along a chain of redirects say of a file. The hub describes a large file in the redirect
// itself; the ETag of the storage server behind it is something else.
struct Description {
  void read(const Response& response) {
    const auto fill = [&](std::string& field, const std::string& header) {
      if (field.empty()) field = response.header(header);
    };
    fill(commit, "x-repo-commit");
    fill(linked_etag, "x-linked-etag");
    fill(size, "x-linked-size");
    if (response.ok()) fill(size, "content-length");
    if (etag.empty() || response.headers.contains("x-repo-commit")) etag = response.header("etag");
  }

  bool complete() const { return !commit.empty() && !size.empty() && !hash().empty(); }

  // From "abc" or W/"abc".
  std::string hash() const {
    std::string text = linked_etag.empty() ? etag : linked_etag;
    text.erase(0, text.find_first_not_of("W/\""));
    return text.erase(text.find_last_not_of('"') + 1);
  }

  std::string commit;
  std::string linked_etag;
  std::string etag;
  std::string size;
};

RemoteFile checked(const std::string& name, const Description& description) {
  RemoteFile file{name, description.commit, description.hash()};
  const char* end = description.size.data() + description.size.size();
  const auto parsed = std::from_chars(description.size.data(), end, file.size);
  const auto require = [&](bool holds, std::string_view what) {
    if (holds) return;
    fail(Status::kNetworkError, "the answer about ", name, " has no valid ", what,
         "; check that HF_ENDPOINT is a Hugging Face hub and that no proxy or login page is in the way");
  };
  require(is_commit(file.commit), "commit");
  require(is_hex(file.hash, 64) || is_hex(file.hash, 40), "hash");
  require(parsed.ec == std::errc() && parsed.ptr == end, "size");
  return file;
}

// From `<URL>; rel="next"`, among other links.
std::string next_page(const Response& response) {
  const std::string links = response.header("link");
  const size_t relation = std::min(links.find("rel=\"next\""), links.find("rel=next"));
  const size_t open = links.rfind('<', relation);
  if (relation == std::string::npos || open == std::string::npos) return "";
  return resolve_url(response.url, links.substr(open + 1, links.find('>', open) - open - 1));
}

// False if `page` is not a listing: some mirrors answer every unknown address with a web page.
bool add_names(const std::string& page, std::set<std::string>& names) {
  try {
    const sdk::Json entries = sdk::parse_json(page);
    if (!entries.is_array()) return false;
    for (const sdk::Json& entry : entries) {
      if (entry.value("type", "file") != "file") continue;
      const auto name = entry.at("path").get<std::string>();
      if (is_safe_name(name)) {
        names.insert(name);
      } else {
        sdk::warn("ignoring the unsafe file name '", name, "' from the hub");
      }
    }
    return true;
  } catch (const sdk::Error&) {
    return false;
  } catch (const sdk::Json::exception&) {
    return false;
  }
}

}  // namespace

Remote::Remote(const Settings& settings, std::string repository, bool impatient)
    : endpoint_(settings.endpoint), repository_(std::move(repository)), http_(settings, impatient) {}

std::string Remote::file_url(const std::string& revision, const std::string& name) const {
  return sdk::concat(endpoint_, '/', repository_, "/resolve/", url_encode(revision), '/',
                     url_encode(name, "/"));
}

void Remote::refuse(const Response& response, const std::string& revision) const {
  const std::string code = response.header("x-error-code");
  const std::string message = response.header("x-error-message");
  const std::string answer =
      sdk::concat(" (HTTP ", response.status, message.empty() ? "" : ": ", message, ')');
  const std::string_view advice = http_.has_token() ? "check that your token has access to it"
                                                    : "set HF_TOKEN to a token with access to it";
  if (code == "GatedRepo") {
    fail(Status::kNotOnHub, "the repository is gated: accept its terms on its page on the hub, and ", advice,
         answer);
  }
  if (code == "RevisionNotFound") fail(Status::kNotOnHub, "the repository has no revision '", revision, "'");
  if (response.status == 401 || response.status == 403 || response.status == 404) {
    fail(Status::kNotOnHub, "the hub does not serve this repository: check its name and, if it is private, ",
         advice, answer);
  }
  fail(Status::kNetworkError, "unexpected answer from the hub", answer);
}

std::optional<RemoteFile> Remote::find(const std::string& revision, const std::string& name) {
  Description description;
  const Response response = http_.send({.url = file_url(revision, name),
                                        .restart = [&] { description = {}; },
                                        .follow =
                                            [&](const Response& redirect) {
                                              description.read(redirect);
                                              return !description.complete();
                                            }});
  const std::string code = response.header("x-error-code");
  if (response.status == 404 && (code.empty() || code == "EntryNotFound")) return std::nullopt;
  if (!response.ok() && response.location.empty()) refuse(response, revision);
  description.read(response);
  return checked(name, description);
}

std::optional<std::set<std::string>> Remote::list(const std::string& revision) {
  std::set<std::string> names;
  std::string url =
      sdk::concat(endpoint_, "/api/models/", repository_, "/tree/", url_encode(revision), "?recursive=true");
  size_t byte_count = 0;
  for (int page_count = 0; !url.empty(); ++page_count) {
    if (page_count == kMaxListingPages) {
      fail(Status::kNetworkError, "the list of files has more than ", kMaxListingPages, " pages");
    }
    std::string page;
    const auto receive = [&](const Response&, std::string_view bytes) {
      page += bytes;
      if (byte_count + page.size() > kMaxListingBytes) {
        fail(Status::kNetworkError, "the list of files is longer than ", kMaxListingBytes >> 20, " MiB");
      }
    };
    const Response response = http_.send({.url = url, .receive = receive, .restart = [&] { page.clear(); }});
    if (!response.ok() || !add_names(page, names)) {
      if (page_count == 0) return std::nullopt;
      fail(Status::kNetworkError, "page ", page_count + 1, " of the list of files is broken (HTTP ",
           response.status, ')');
    }
    byte_count += page.size();
    url = next_page(response);
  }
  return names;
}

bool Remote::download(const RemoteFile& file, Request request) {
  request.url = file_url(file.commit, file.name);
  const Response response = http_.send(request);
  if (response.ok() || response.status == 416) return response.ok();
  if (!response.url.starts_with(endpoint_ + '/')) {
    fail(Status::kNetworkError, "the hub's storage server answered HTTP ", response.status,
         "; a proxy may block it");
  }
  refuse(response, file.commit);
}

}  // namespace aprhost::hub

// HTTP through libcurl, with retries. The only file that knows about libcurl is http.cpp.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "libs/hub/settings.hpp"

namespace aprhost::hub {

struct Response {
  // By its lower-case name; empty if absent.
  std::string header(const std::string& name) const;
  bool ok() const { return status == 200 || status == 206; }

  long status = 0;
  std::map<std::string, std::string> headers;
  std::string url;       // That answered.
  std::string location;  // Of a redirect, made absolute.
};

struct Request {
  std::string url;
  // Takes each piece of a successful response's body. A request without it is a HEAD.
  std::function<void(const Response& response, std::string_view bytes)> receive;
  // Asked before each try of a download: the byte to go on from.
  std::function<uint64_t()> offset;
  // Called before each try of any other request, to forget what the last one received.
  std::function<void()> restart;
  // Sees each redirect, and returns whether to follow it. Without it all are followed.
  std::function<bool(const Response& response)> follow;
};

// One session, which keeps its connections. Not thread-safe.
class Http {
 public:
  // With `impatient`, a hub that has not answered yet gets one short try.
  Http(const Settings& settings, bool impatient);
  ~Http();

  // Follows redirects, sending the token only to the endpoint's own scheme, host and port. Tries again after
  // a broken connection, a 429 or a 5xx, and throws kNetworkError when it gives up. Any other status is
  // returned.
  Response send(const Request& request);

  bool has_token() const { return !token_.empty(); }

 private:
  struct Handle;
  struct Outcome;

  Outcome exchange(const Request& request, const std::string& url, uint64_t offset);
  Outcome try_once(const Request& request, uint64_t offset);

  Settings settings_;
  std::string token_;
  std::string origin_;
  bool impatient_;
  bool answered_ = false;
  std::unique_ptr<Handle> handle_;
};

// Percent-encodes all but the unreserved characters and those in `keep`.
std::string url_encode(std::string_view text, std::string_view keep = {});

// `link` as an absolute URL, if it is relative to `base`.
std::string resolve_url(const std::string& base, const std::string& link);

}  // namespace aprhost::hub

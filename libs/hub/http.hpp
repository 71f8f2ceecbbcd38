// HTTP through libcurl, with retries.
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
  // Takes each piece of a successful response's body, and returns whether it wants more. A request without it
  // is a HEAD.
  std::function<bool(const Response& response, std::string_view bytes)> receive;
  // Asked before each try of a download: the byte to go on from.
  std::function<uint64_t()> offset;
  // Of a download that wants only a part: the byte after the last.
  std::optional<uint64_t> end;
  // Called before each try of any other request, to forget what the last one received.
  std::function<void()> restart;
  // Sees each redirect, and returns whether to follow it. Without it all are followed.
  std::function<bool(const Response& response)> follow;
  // Makes it a POST with this URL-encoded body.
  std::string form;
};

// One session, which keeps its connections. Not thread-safe.
class Http {
 public:
  Http(const Settings& settings, std::string token);
  ~Http();

  // Follows redirects, sending the token only to a hub. Tries again after silence, a broken connection, a 429
  // or a 5xx, and throws kNetworkError when it gives up. Any other status is returned.
  Response send(const Request& request);

  bool has_token() const { return !token_.empty(); }
  // Whether `url` has the scheme, host and port of the endpoint, or of the public hub, to which a mirror may
  // redirect.
  bool is_hub(const std::string& url) const;

 private:
  struct Handle;
  struct Outcome;

  Outcome exchange(const Request& request, const std::string& url, uint64_t offset);
  Outcome try_once(const Request& request, uint64_t offset);
  Response try_repeatedly(const Request& request);

  Settings settings_;
  std::string token_;
  bool answered_ = false;
  bool slow_ = false;  // It has been silent once, and now gets longer to answer.
  std::unique_ptr<Handle> handle_;
};

}  // namespace aprhost::hub

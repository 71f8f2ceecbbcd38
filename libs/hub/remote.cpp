#include "libs/hub/remote.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "libs/hub/reference.hpp"
#include "libs/hub/token.hpp"
#include "libs/hub/url.hpp"

namespace aprhost::hub {
namespace {

using sdk::fail;
using sdk::Status;

constexpr int kMaxListingPages = 1000;
constexpr size_t kMaxListingBytes = size_t{64} << 20;
constexpr size_t kMaxEtagBytes = 128;
// The hub's storage refuses to send a very large file in one response, but sends any part of it.
constexpr uint64_t kMaxWholeBytes = 50'000'000'000;
constexpr uint64_t kPartBytes = uint64_t{1} << 30;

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

  bool is_usable() const { return !commit.empty() && !tag().empty(); }

  // From "abc" or W/"abc".
  std::string tag() const {
    std::string text = linked_etag.empty() ? etag : linked_etag;
    if (text.starts_with("W/")) text.erase(0, 2);
    text.erase(0, text.find_first_not_of('"'));
    return text.erase(text.find_last_not_of('"') + 1);
  }

  std::string commit;
  std::string linked_etag;
  std::string etag;
  std::string size;
};

RemoteFile checked(const std::string& name, const Description& description) {
  RemoteFile file{name, description.commit, description.tag()};
  const auto require = [&](bool holds, std::string_view what) {
    if (holds) return;
    fail(Status::kNetworkError, "the answer about ", name, " has no valid ", what,
         "; check that HF_ENDPOINT is a Hugging Face hub and that no proxy or login page is in the way");
  };
  require(is_commit(file.commit), "commit");
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_'; };
  require(!file.etag.empty() && file.etag.size() <= kMaxEtagBytes && std::ranges::all_of(file.etag, allowed),
          "hash");
  if (description.size.empty()) return file;
  const char* end = description.size.data() + description.size.size();
  const auto parsed = std::from_chars(description.size.data(), end, file.size.emplace());
  require(parsed.ec == std::errc() && parsed.ptr == end, "size");
  return file;
}

// A proxy's page must not join the bytes that have arrived: it would spoil them, and a weak ETag would not
// show it.
void require_bytes_of(const RemoteFile& file, uint64_t position, const Response& response) {
  const std::string length = response.header("content-length");
  if (response.status == 200 && file.size && !length.empty() && length != std::to_string(*file.size)) {
    fail(Status::kCheckFailed, origin_of(response.url), " answers with ", length, " bytes, not the ",
         *file.size, " that the hub announced; a proxy or login page may be in the way");
  }
  const std::string range = response.header("content-range");
  if (response.status == 206 && !range.empty() && !range.starts_with(sdk::concat("bytes ", position, '-'))) {
    fail(Status::kNetworkError, "asked for the bytes from ", position, " on, ", origin_of(response.url),
         " answered with ", range);
  }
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
bool add_files(const std::string& page, std::map<std::string, std::optional<uint64_t>>& sizes) {
  try {
    const sdk::Json entries = sdk::parse_json(page);
    if (!entries.is_array()) return false;
    for (const sdk::Json& entry : entries) {
      if (entry.value("type", "file") != "file") continue;
      const auto name = entry.at("path").get<std::string>();
      if (is_safe_name(name)) {
        sizes[name] = std::nullopt;
        if (entry.contains("size") && entry["size"].is_number_unsigned())
          sizes[name] = entry["size"].get<uint64_t>();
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

Remote::Remote(const Settings& settings, std::string repository)
    : endpoint_(settings.endpoint),
      repository_(std::move(repository)),
      http_(settings, current_token(settings)) {}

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

Answer Remote::find(const std::string& revision, const std::string& name) {
  Description description;
  const auto follow = [&](const Response& redirect) {
    description.read(redirect);
    return !description.is_usable() || description.size.empty();
  };
  const Response response =
      http_.send({.url = file_url(revision, name), .restart = [&] { description = {}; }, .follow = follow});
  if (response.ok()) description.read(response);
  // Storage that was asked only for the size may refuse a HEAD.
  if (!response.ok() && response.location.empty() &&
      (!description.is_usable() || http_.is_hub(response.url))) {
    const std::string code = response.header("x-error-code");
    if (response.status != 404 || (!code.empty() && code != "EntryNotFound")) refuse(response, revision);
    return {.known_absent = !code.empty()};
  }
  RemoteFile file = checked(name, description);
  if (!file.size && revision == listed_revision_ && listed_sizes_.contains(name))
    file.size = listed_sizes_[name];
  return {file};
}

std::optional<std::set<std::string>> Remote::list(const std::string& revision) {
  listed_revision_ = revision;
  listed_sizes_.clear();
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
      return true;
    };
    const Response response = http_.send({.url = url, .receive = receive, .restart = [&] { page.clear(); }});
    if (!response.ok() || !add_files(page, listed_sizes_)) {
      if (page_count == 0) return std::nullopt;
      fail(Status::kNetworkError, "page ", page_count + 1, " of the list of files is broken (HTTP ",
           response.status, ')');
    }
    byte_count += page.size();
    url = next_page(response);
    // A mirror may pass on the hub's link, and whoever uses one may be unable to reach the hub.
    if (url.starts_with(sdk::concat(kPublicHub, '/'))) url.replace(0, kPublicHub.size(), endpoint_);
  }
  // The repository has files, so an empty list says nothing of them.
  if (listed_sizes_.empty()) return std::nullopt;
  std::set<std::string> names;
  for (const auto& file : listed_sizes_) names.insert(file.first);
  return names;
}

bool Remote::download(const RemoteFile& file, uint64_t start, std::optional<uint64_t> end, const Sink& sink) {
  const std::optional<uint64_t> last = end ? end : file.size;
  uint64_t reached = start;
  uint64_t position = 0;
  bool first_piece = true;
  Request request{.url = file_url(file.commit, file.name), .end = end};
  request.offset = [&] {
    first_piece = true;
    return position = reached;
  };
  request.receive = [&](const Response& response, std::string_view bytes) {
    if (std::exchange(first_piece, false)) {
      require_bytes_of(file, position, response);
      if (response.status == 200) position = 0;  // A server may ignore the range and send everything.
    }
    if (end) bytes = bytes.substr(0, *end - std::min(position, *end));
    sink(position, bytes);
    position += bytes.size();
    reached = std::max(reached, position);
    return !end || position < *end || response.status != 200;
  };
  // A body may end early without an error: if it is a part, or has no stated length.
  while (!last || reached < *last) {
    const uint64_t before = reached;
    if (!end && file.size > kMaxWholeBytes) request.end = std::min(reached + kPartBytes, *file.size);
    const Response response = http_.send(request);
    if (response.status == 416) return false;
    if (!response.ok() && http_.is_hub(response.url)) refuse(response, file.commit);
    if (!response.ok()) {
      fail(Status::kNetworkError, "the hub's storage server answered HTTP ", response.status,
           "; a proxy may block it");
    }
    if (!last || reached == before) return !last;
  }
  return true;
}

}  // namespace aprhost::hub

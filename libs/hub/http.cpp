#include "libs/hub/http.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <thread>

#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/mapped_file.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::hub {
namespace {

using namespace std::chrono_literals;
using sdk::Status;
using Clock = std::chrono::steady_clock;

constexpr int kMaxRedirects = 10;
constexpr int kMaxRetries = 5;  // In a row, without a new byte.
constexpr auto kFirstDelay = 250ms;
constexpr auto kLongestDelay = 60s;
constexpr auto kConnectTimeout = 30s;
constexpr auto kImpatientTimeout = 2s;

using Url = std::unique_ptr<CURLU, decltype(&curl_url_cleanup)>;

Url parse_url(const std::string& text) {
  Url url(curl_url(), curl_url_cleanup);
  curl_url_set(url.get(), CURLUPART_URL, text.c_str(), 0);
  return url;
}

std::string part_of(const Url& url, CURLUPart part, unsigned flags = 0) {
  char* text = nullptr;
  if (curl_url_get(url.get(), part, &text, flags) != CURLUE_OK) return "";
  const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
  return text;
}

// Messages name only this much of a URL, since the rest may hold a password or a signature.
std::string origin_of(const std::string& text) {
  const Url url = parse_url(text);
  return sdk::concat(part_of(url, CURLUPART_SCHEME), "://", sdk::lower_case(part_of(url, CURLUPART_HOST)),
                     ':', part_of(url, CURLUPART_PORT, CURLU_DEFAULT_PORT));
}

// One request and its response. No exception may pass through libcurl, so `failure` carries it around.
struct Transfer {
  static size_t on_header(char* data, size_t, size_t size, void* context) {
    auto& self = *static_cast<Transfer*>(context);
    const std::string line(data, size);
    self.last_heard = Clock::now();
    if (line.starts_with("HTTP/")) {
      self.response.headers.clear();
      curl_easy_getinfo(self.curl, CURLINFO_RESPONSE_CODE, &self.response.status);
    } else if (const size_t colon = line.find(':'); colon != std::string::npos) {
      std::string value = line.substr(colon + 1);
      value.erase(value.find_last_not_of(" \t\r\n") + 1);
      value.erase(0, value.find_first_not_of(" \t"));
      self.response.headers[sdk::lower_case(line.substr(0, colon))] = value;
    }
    return size;
  }

  static size_t on_body(char* data, size_t, size_t size, void* context) {
    auto& self = *static_cast<Transfer*>(context);
    if (!self.response.ok()) return size;
    try {
      self.request.receive(self.response, {data, size});
    } catch (...) {
      self.failure = std::current_exception();
      return 0;
    }
    self.last_heard = Clock::now();
    return size;
  }

  static int on_tick(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    const auto& self = *static_cast<Transfer*>(context);
    return Clock::now() - self.last_heard > self.timeout ? 1 : 0;
  }

  CURL* curl;
  const Request& request;
  std::chrono::seconds timeout;
  Response response;
  Clock::time_point last_heard = Clock::now();
  std::exception_ptr failure;
};

bool is_broken_connection(CURLcode code) {
  return code == CURLE_PARTIAL_FILE || code == CURLE_GOT_NOTHING || code == CURLE_RECV_ERROR ||
         code == CURLE_SEND_ERROR || code == CURLE_HTTP2 || code == CURLE_HTTP2_STREAM;
}

bool is_silence(CURLcode code) {
  return code == CURLE_OPERATION_TIMEDOUT || code == CURLE_ABORTED_BY_CALLBACK ||
         code == CURLE_COULDNT_CONNECT || code == CURLE_COULDNT_RESOLVE_HOST ||
         code == CURLE_SSL_CONNECT_ERROR;
}

}  // namespace

struct Http::Handle {
  Handle() = default;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { curl_easy_cleanup(curl); }

  CURL* curl = curl_easy_init();
  char error[CURL_ERROR_SIZE] = {};
};

struct Http::Outcome {
  Response response;
  std::string problem;  // Empty if there is a usable response.
  bool transient = false;
  std::chrono::seconds retry_after{0};
};

std::string Response::header(const std::string& name) const {
  const auto entry = headers.find(name);
  return entry == headers.end() ? "" : entry->second;
}

Http::Http(const Settings& settings, bool impatient)
    : settings_(settings),
      token_(settings.read_token()),
      origin_(origin_of(settings.endpoint)),
      impatient_(impatient),
      handle_(std::make_unique<Handle>()) {
  CURL* curl = handle_->curl;
  if (curl == nullptr) sdk::fail(Status::kNetworkError, "libcurl could not start");
  if (!origin_.starts_with("https://") && !origin_.starts_with("http://")) {
    sdk::fail(Status::kBadArgument, "HF_ENDPOINT must be a URL that starts with https:// or http://");
  }
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "aprhost");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 19);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, handle_->error);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, Transfer::on_header);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Transfer::on_body);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, Transfer::on_tick);

  std::string certificates;
  for (const std::string& path : settings.certificate_files) {
    sdk::with_subject("cannot read the certificates named in the environment",
                      [&] { certificates += sdk::concat(sdk::MappedFile::open(path)->content(), '\n'); });
  }
  curl_blob blob{certificates.data(), certificates.size(), CURL_BLOB_COPY};
  if (!certificates.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &blob);
  if (!settings.certificate_folder.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAPATH, settings.certificate_folder.c_str());
  }
}

Http::~Http() = default;

Http::Outcome Http::exchange(const Request& request, const std::string& url, uint64_t offset) {
  CURL* curl = handle_->curl;
  const std::string origin = origin_of(url);
  const bool plain = origin.starts_with("http://");
  if (!plain && !origin.starts_with("https://"))
    return {.problem = "the hub points to an address that is not HTTP"};

  Transfer transfer{.curl = curl,
                    .request = request,
                    .timeout = request.offset ? settings_.download_timeout : settings_.metadata_timeout,
                    .response = {.url = url}};
  if (impatient_ && !answered_) transfer.timeout = std::min(transfer.timeout, kImpatientTimeout);
  const std::string authorization = "Authorization: Bearer " + token_;
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      has_token() && origin == origin_ ? curl_slist_append(nullptr, authorization.c_str()) : nullptr,
      curl_slist_free_all);
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, request.receive ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_RANGE, offset > 0 ? sdk::concat(offset, '-').c_str() : nullptr);
  curl_easy_setopt(curl, CURLOPT_PROXY,
                   plain && !settings_.http_proxy.empty() ? settings_.http_proxy.c_str() : nullptr);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT,
                   static_cast<long>(std::min(transfer.timeout, kConnectTimeout).count()));
  for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA}) {
    curl_easy_setopt(curl, option, &transfer);
  }
  const CURLcode code = curl_easy_perform(curl);
  if (transfer.failure) std::rethrow_exception(transfer.failure);

  Outcome outcome{.response = std::move(transfer.response)};
  const long status = outcome.response.status;
  if (code != CURLE_OK) {
    const std::string reason = handle_->error[0] != '\0' ? handle_->error : curl_easy_strerror(code);
    outcome.problem = code == CURLE_ABORTED_BY_CALLBACK
                          ? sdk::concat(origin, " was silent for ", transfer.timeout.count(), " s")
                          : sdk::concat(origin, ": ", reason);
    // A hub that has never answered is down, or we are offline: waiting helps with neither.
    outcome.transient = is_broken_connection(code) || (answered_ && is_silence(code));
  } else if (status == 408 || status == 429 || (status >= 500 && status != 501)) {
    curl_off_t seconds = 0;
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
    outcome.problem =
        sdk::concat(origin, " answered HTTP ", status, status == 429 ? " (too many requests)" : "");
    outcome.transient = true;
    outcome.retry_after = std::chrono::seconds(std::clamp<curl_off_t>(seconds, 0, kLongestDelay.count()));
  } else {
    const char* location = nullptr;
    curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &location);
    if (location != nullptr) outcome.response.location = location;
    answered_ = true;
  }
  return outcome;
}

Http::Outcome Http::try_once(const Request& request, uint64_t offset) {
  if (request.restart) request.restart();
  std::string url = request.url;
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    Outcome outcome = exchange(request, url, offset);
    url = outcome.response.location;
    if (url.empty() || (request.follow && !request.follow(outcome.response))) return outcome;
  }
  return {.problem = sdk::concat("more than ", kMaxRedirects, " redirects")};
}

Response Http::send(const Request& request) {
  uint64_t furthest = 0;
  for (int retry = 0;; ++retry) {
    const uint64_t offset = request.offset ? request.offset() : 0;
    if (offset > furthest) retry = 0;
    furthest = std::max(furthest, offset);
    Outcome outcome = try_once(request, offset);
    if (outcome.problem.empty()) return std::move(outcome.response);
    if (!outcome.transient || retry == kMaxRetries || (impatient_ && !answered_)) {
      sdk::fail(Status::kNetworkError, outcome.problem);
    }
    sdk::inform(outcome.problem, "; trying again");
    std::this_thread::sleep_for(std::max<Clock::duration>(kFirstDelay * (1 << retry), outcome.retry_after));
  }
}

std::string url_encode(std::string_view text, std::string_view keep) {
  std::string out;
  for (const char& character : text) {
    const std::unique_ptr<char, decltype(&curl_free)> encoded(curl_easy_escape(nullptr, &character, 1),
                                                              curl_free);
    out += keep.find(character) == std::string_view::npos ? encoded.get() : std::string(1, character);
  }
  return out;
}

std::string resolve_url(const std::string& base, const std::string& link) {
  const Url url = parse_url(base);
  if (curl_url_set(url.get(), CURLUPART_URL, link.c_str(), 0) != CURLUE_OK) {
    sdk::fail(Status::kNetworkError, "the hub sent an invalid link");
  }
  return part_of(url, CURLUPART_URL);
}

}  // namespace aprhost::hub

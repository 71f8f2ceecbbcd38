#include "libs/hub/http.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <charconv>
#include <sstream>
#include <thread>
#include <utility>

#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/mapped_file.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/hub/url.hpp"

namespace aprhost::hub {
namespace {

using namespace std::chrono_literals;
using sdk::Status;
using Clock = std::chrono::steady_clock;

constexpr int kMaxRedirects = 20;
constexpr int kMaxRetries = 5;  // In a row, without a new byte.
constexpr auto kFirstDelay = 1s;
constexpr auto kLongestDelay = 8s;
constexpr auto kLongestRequestedDelay = 3600s;
constexpr auto kConnectTimeout = 30s;
constexpr auto kSlowAnswerTimeout = 60s;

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
      self.satisfied = !self.request.receive(self.response, {data, size});
    } catch (...) {
      self.failure = std::current_exception();
      return 0;
    }
    self.last_heard = Clock::now();
    return self.satisfied ? 0 : size;
  }

  static int on_tick(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    const auto& self = *static_cast<Transfer*>(context);
    return Clock::now() - self.last_heard > self.timeout() ? 1 : 0;
  }

  std::chrono::seconds timeout() const { return response.status == 0 ? answer_timeout : body_timeout; }

  CURL* curl;
  const Request& request;
  std::chrono::seconds answer_timeout;
  std::chrono::seconds body_timeout;
  Response response;
  Clock::time_point last_heard = Clock::now();
  std::exception_ptr failure;
  bool satisfied = false;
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

// The number after `key` in an item of a RateLimit header, such as "api";r=0;t=20.
std::optional<int64_t> limit_field(std::string item, std::string_view key) {
  std::erase(item, ' ');
  const size_t at = item.find(sdk::concat(';', key, '='));
  int64_t value = 0;
  if (at == std::string::npos ||
      std::from_chars(item.data() + at + key.size() + 2, item.data() + item.size(), value).ec !=
          std::errc()) {
    return std::nullopt;
  }
  return value;
}

// Until a limit that is used up starts afresh, or else as Retry-After says. Zero if the server does not say.
std::chrono::seconds requested_delay(CURL* curl, const Response& response) {
  std::optional<int64_t> seconds;
  std::istringstream limits(response.status == 429 ? response.header("ratelimit") : "");
  for (std::string item; getline(limits, item, ',');) {
    if (limit_field(item, "r") == 0) seconds = std::max(seconds, limit_field(item, "t"));
  }
  curl_off_t retry_after = 0;
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
  if (!seconds && retry_after <= 0) return 0s;
  // One more, since the server may have rounded down.
  return std::chrono::seconds(std::clamp<int64_t>(seconds.value_or(retry_after), 0, INT32_MAX) + 1);
}

std::string range_of(const Request& request, uint64_t offset) {
  if (request.end) return sdk::concat(offset, '-', std::max(*request.end - 1, offset));
  return offset > 0 ? sdk::concat(offset, '-') : "";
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
  std::chrono::seconds requested_delay{0};
};

std::string Response::header(const std::string& name) const {
  const auto entry = headers.find(name);
  return entry == headers.end() ? "" : entry->second;
}

Http::Http(const Settings& settings, std::string token)
    : settings_(settings), token_(std::move(token)), handle_(std::make_unique<Handle>()) {
  CURL* curl = handle_->curl;
  if (curl == nullptr) sdk::fail(Status::kNetworkError, "libcurl could not start");
  const std::string origin = origin_of(settings.endpoint);
  if (!origin.starts_with("https://") && !origin.starts_with("http://")) {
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

bool Http::is_hub(const std::string& url) const {
  const std::string origin = origin_of(url);
  return origin == origin_of(settings_.endpoint) || origin == origin_of(std::string(kPublicHub));
}

Http::Outcome Http::exchange(const Request& request, const std::string& url, uint64_t offset) {
  CURL* curl = handle_->curl;
  const std::string origin = origin_of(url);
  const bool plain = origin.starts_with("http://");
  if (!plain && !origin.starts_with("https://"))
    return {.problem = "the hub points to an address that is not HTTP"};

  const auto timeout = request.offset ? settings_.download_timeout : settings_.metadata_timeout;
  Transfer transfer{.curl = curl,
                    .request = request,
                    .answer_timeout = slow_ ? std::max(timeout, kSlowAnswerTimeout) : timeout,
                    .body_timeout = timeout,
                    .response = {.url = url}};
  const std::string authorization = "Authorization: Bearer " + token_;
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(nullptr, "Accept-Encoding: identity"), curl_slist_free_all);
  if (headers && has_token() && is_hub(url)) curl_slist_append(headers.get(), authorization.c_str());
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, request.receive ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
  if (!request.form.empty()) curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.form.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  const std::string range = range_of(request, offset);
  curl_easy_setopt(curl, CURLOPT_RANGE, range.empty() ? nullptr : range.c_str());
  curl_easy_setopt(curl, CURLOPT_PROXY,
                   plain && !settings_.http_proxy.empty() ? settings_.http_proxy.c_str() : nullptr);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT,
                   static_cast<long>(std::min(transfer.answer_timeout, kConnectTimeout).count()));
  for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA}) {
    curl_easy_setopt(curl, option, &transfer);
  }
  const CURLcode code = curl_easy_perform(curl);
  if (transfer.failure) std::rethrow_exception(transfer.failure);

  const std::chrono::seconds silence = transfer.timeout();
  Outcome outcome{.response = std::move(transfer.response)};
  const long status = outcome.response.status;
  if (code != CURLE_OK && !transfer.satisfied) {
    const std::string reason = handle_->error[0] != '\0' ? handle_->error : curl_easy_strerror(code);
    const bool silent = code == CURLE_ABORTED_BY_CALLBACK;
    outcome.problem = silent ? sdk::concat(origin, " was silent for ", silence.count(), " s")
                             : sdk::concat(origin, ": ", reason);
    // A hub that has never answered may be slow, which is worth one longer wait. Otherwise it is down, or we
    // are offline, and waiting helps with neither.
    const bool newly_slow = silent && status == 0 && !std::exchange(slow_, true);
    outcome.transient = is_broken_connection(code) || newly_slow || (answered_ && is_silence(code));
  } else if (status == 408 || status == 429 || (status >= 500 && status != 501)) {
    outcome.problem =
        sdk::concat(origin, " answered HTTP ", status, status == 429 ? " (too many requests)" : "");
    outcome.transient = true;
    outcome.requested_delay = requested_delay(curl, outcome.response);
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

Response Http::try_repeatedly(const Request& request) {
  uint64_t furthest = 0;
  for (int retry = 0;; ++retry) {
    const uint64_t offset = request.offset ? request.offset() : 0;
    if (offset > furthest) retry = 0;
    furthest = std::max(furthest, offset);
    Outcome outcome = try_once(request, offset);
    if (outcome.problem.empty()) return std::move(outcome.response);
    if (!outcome.transient || retry == kMaxRetries) sdk::fail(Status::kNetworkError, outcome.problem);
    const std::chrono::seconds delay = outcome.requested_delay != 0s
                                           ? outcome.requested_delay
                                           : std::min(kFirstDelay * (1 << retry), kLongestDelay);
    if (delay > kLongestRequestedDelay + 1s)
      sdk::fail(Status::kNetworkError, outcome.problem, ", and asks for a wait of ", delay.count(), " s");
    sdk::inform(outcome.problem, "; trying again in ", delay.count(), " s");
    std::this_thread::sleep_for(delay);
  }
}

Response Http::send(const Request& request) {
  Response response = try_repeatedly(request);
  if (response.status != 401 || !has_token() || !is_hub(response.url)) return response;
  // A token that has expired or was revoked must not keep anyone from a public model.
  std::string token = std::exchange(token_, "");
  Response anonymous = try_repeatedly(request);
  if (anonymous.status == 401 || anonymous.status == 403 ||
      anonymous.header("x-error-code") == "RepoNotFound") {
    token_ = std::move(token);
    return response;
  }
  sdk::warn("the hub rejects your token, so it is left out; 'hf auth login' gets a new one");
  return anonymous;
}

}  // namespace aprhost::hub

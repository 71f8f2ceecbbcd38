#include "libs/hub/settings.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::hub {
namespace {

using sdk::Status;

// The public id of the client that `hf auth login` uses.
constexpr const char* kLoginClient = "26be6b09-91c5-47da-9861-d2d2bb7a7e36";

// The first of these variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names, const std::string& otherwise = "") {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return otherwise;
}

bool is_true(const std::string& value) {
  const std::string word = sdk::lower_case(value);
  return word == "1" || word == "on" || word == "yes" || word == "true";
}

// Replaces ~, $NAME and ${NAME}, which an env file or a service's unit leaves as they are. An unset NAME
// stays.
std::string expanded(std::string path) {
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, variable({"HOME"}, "~"));
  const auto in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  for (size_t at = 0; (at = path.find('$', at)) != std::string::npos;) {
    const size_t braces = path[at + 1] == '{' ? 1 : 0;
    size_t end = at + 1 + braces;
    while (in_name(path[end])) ++end;
    const char* value = std::getenv(path.substr(at + 1 + braces, end - at - 1 - braces).c_str());
    if (value == nullptr || (braces != 0 && path[end] != '}')) {
      ++at;
    } else {
      path.replace(at, end + braces - at, value);
      at += std::strlen(value);
    }
  }
  return path;
}

// People write a huge number for "never". A day is as good, and overflows no clock.
std::chrono::seconds timeout(const char* name, std::chrono::seconds otherwise) {
  const std::string text = variable({name}, "0");
  char* end = nullptr;
  const double seconds = std::strtod(text.c_str(), &end);
  if (*end != '\0' || !(seconds >= 0)) {
    sdk::fail(Status::kBadArgument, name, " must be a number of seconds, not '", text, "'");
  }
  return seconds == 0 ? otherwise : std::chrono::seconds(std::lround(std::clamp(seconds, 1.0, 86400.0)));
}

}  // namespace

std::string endpoint_from_environment() {
  std::string endpoint = variable({"HF_ENDPOINT"}, std::string(kPublicHub));
  return endpoint.erase(endpoint.find_last_not_of('/') + 1);
}

Settings Settings::from_environment() {
  const std::string home = variable({"HF_HOME"}, variable({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface");
  Settings settings{.endpoint = endpoint_from_environment(),
                    .cache = expanded(variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home + "/hub")),
                    .token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}),
                    .token_file = expanded(variable({"HF_TOKEN_PATH"}, home + "/token")),
                    .oauth_client = variable({"HF_DEVICE_CODE_OAUTH_CLIENT_ID"}, kLoginClient),
                    .offline = is_true(variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})),
                    .symlinks = !is_true(variable({"HF_HUB_DISABLE_SYMLINKS"})),
                    .progress_bars = !is_true(variable({"HF_HUB_DISABLE_PROGRESS_BARS"})),
                    .certificate_folder = variable({"SSL_CERT_DIR"}),
                    .http_proxy = variable({"http_proxy", "HTTP_PROXY"})};
  if (settings.cache.starts_with("~/")) {
    sdk::fail(Status::kBadArgument, "HOME is not set, so set HF_HOME to a folder for downloads");
  }
  if (is_true(variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}))) settings.token = settings.token_file = "";
  settings.metadata_timeout = timeout("HF_HUB_ETAG_TIMEOUT", settings.metadata_timeout);
  settings.download_timeout = timeout("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_timeout);
  for (const char* name : {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
    const std::string path = variable({name});
    if (!path.empty() && std::ranges::count(settings.certificate_files, path) == 0) {
      settings.certificate_files.push_back(path);
    }
  }
  return settings;
}

}  // namespace aprhost::hub

#include "libs/hub/settings.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/mapped_file.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::hub {
namespace {

using sdk::Status;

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

std::string with_home(const std::string& path) {
  return path == "~" || path.starts_with("~/") ? variable({"HOME"}, "~") + path.substr(1) : path;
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

Settings Settings::from_environment() {
  const std::string home = variable({"HF_HOME"}, variable({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface");
  Settings settings{.endpoint = variable({"HF_ENDPOINT"}, "https://huggingface.co"),
                    .cache = with_home(variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home + "/hub")),
                    .token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}),
                    .token_file = with_home(variable({"HF_TOKEN_PATH"}, home + "/token")),
                    .offline = is_true(variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})),
                    .progress_bars = !is_true(variable({"HF_HUB_DISABLE_PROGRESS_BARS"})),
                    .certificate_folder = variable({"SSL_CERT_DIR"}),
                    .http_proxy = variable({"http_proxy", "HTTP_PROXY"})};
  if (settings.cache.starts_with("~/")) {
    sdk::fail(Status::kBadArgument, "HOME is not set, so set HF_HOME to a folder for downloads");
  }
  if (is_true(variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}))) settings.token = settings.token_file = "";
  settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);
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

std::string Settings::read_token() const {
  std::string text = token;
  if (text.empty() && ::access(token_file.c_str(), F_OK) == 0) {
    text = sdk::without_bom(sdk::MappedFile::open(token_file)->content());
  }
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  text.erase(0, text.find_first_not_of(" \t\r\n"));
  if (sdk::printable(text) != text) {
    sdk::fail(Status::kBadArgument, token.empty() ? token_file : "HF_TOKEN",
              " must hold one token on one line");
  }
  return text;
}

}  // namespace aprhost::hub

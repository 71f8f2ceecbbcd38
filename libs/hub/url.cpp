#include "libs/hub/url.hpp"

#include <curl/curl.h>

#include <memory>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::hub {
namespace {

using Url = std::unique_ptr<CURLU, decltype(&curl_url_cleanup)>;
using CurlText = std::unique_ptr<char, decltype(&curl_free)>;

Url parse_url(const std::string& text) {
  Url url(curl_url(), curl_url_cleanup);
  curl_url_set(url.get(), CURLUPART_URL, text.c_str(), 0);
  return url;
}

std::string part_of(const Url& url, CURLUPart part, unsigned flags = 0) {
  char* text = nullptr;
  if (curl_url_get(url.get(), part, &text, flags) != CURLUE_OK) return "";
  return CurlText(text, curl_free).get();
}

}  // namespace

std::string origin_of(const std::string& url) {
  const Url parts = parse_url(url);
  return sdk::concat(part_of(parts, CURLUPART_SCHEME), "://", sdk::lower_case(part_of(parts, CURLUPART_HOST)),
                     ':', part_of(parts, CURLUPART_PORT, CURLU_DEFAULT_PORT));
}

std::string url_encode(std::string_view text, std::string_view keep) {
  std::string out;
  for (const char& character : text) {
    const CurlText encoded(curl_easy_escape(nullptr, &character, 1), curl_free);
    out += keep.find(character) == std::string_view::npos ? encoded.get() : std::string(1, character);
  }
  return out;
}

std::string url_decode(std::string_view text) {
  int size = 0;
  const CurlText decoded(curl_easy_unescape(nullptr, std::string(text).c_str(), 0, &size), curl_free);
  return {decoded.get(), static_cast<size_t>(size)};
}

std::string resolve_url(const std::string& base, const std::string& link) {
  const Url url = parse_url(base);
  if (curl_url_set(url.get(), CURLUPART_URL, link.c_str(), 0) != CURLUE_OK) {
    sdk::fail(sdk::Status::kNetworkError, "the hub sent an invalid link");
  }
  return part_of(url, CURLUPART_URL);
}

}  // namespace aprhost::hub

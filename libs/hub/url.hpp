// Taking URLs apart and putting them together, through libcurl.
#pragma once

#include <string>
#include <string_view>

namespace aprhost::hub {

// "https://host:443". Messages name only this much of a URL, since the rest may hold a password or a
// signature.
std::string origin_of(const std::string& url);

// Percent-encodes all but the unreserved characters and those in `keep`.
std::string url_encode(std::string_view text, std::string_view keep = {});
std::string url_decode(std::string_view text);

// `link` as an absolute URL, if it is relative to `base`.
std::string resolve_url(const std::string& base, const std::string& link);

}  // namespace aprhost::hub

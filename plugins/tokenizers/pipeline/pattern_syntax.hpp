// Tokenizers write their patterns for Oniguruma. PCRE2 reads nearly the same language.
#pragma once

#include <string>
#include <string_view>

namespace aprhost::tokenizers {

// With `recent`, general categories also take the characters of recent_ranges(), which is slower. Throws
// kCannotLoad for syntax that PCRE2 would read in another way.
std::string to_pcre2_syntax(std::string_view pattern, bool recent);

}  // namespace aprhost::tokenizers

// ECMAScript's regular expressions, run by PCRE2.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "libs/grammar/effort.hpp"

struct pcre2_real_code_32;

namespace aprhost::grammar::validation {

class Regex {
 public:
  // Also takes what Python's and Rust's patterns often have: \A, \Z, (?P<name>) and (?i). Throws
  // kBadArgument.
  explicit Regex(std::string_view source);

  // `text` is UTF-8. Throws kBadArgument if the search takes too much work or memory. [thread-safe]
  bool is_found_in(std::string_view text, Effort& budget) const;
  size_t code_bytes() const;

 private:
  std::shared_ptr<pcre2_real_code_32> code_;
  uint64_t longest_item_ = 0;  // The most characters that one item can read and then fail.
  uint64_t longest_class_bytes_ = 0;
};

}  // namespace aprhost::grammar::validation

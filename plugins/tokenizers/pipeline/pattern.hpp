// Finds a string, a regular expression or a class of characters in UTF-8.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "aprhost/sdk/tokenizer.hpp"

namespace aprhost::tokenizers {

// Immutable and thread-safe.
class Pattern {
 public:
  static Pattern literal(std::string text);
  static Pattern regex(std::string_view source);
  // Each such character is one match.
  static Pattern characters(bool (*test)(char32_t));
  // From the step's attribute "string" or "regex".
  static Pattern of_step(const sdk::Step& step);

  // The matches in one text, left to right. Borrows both.
  class Search {
   public:
    Search(const Pattern& pattern, std::string_view text);

    // Sets `begin` and `end`, or returns false.
    bool next();

    size_t begin = 0;
    size_t end = 0;

   private:
    bool next_regex();

    const Pattern& pattern_;
    std::string_view text_;
    bool recent_;
    bool started_ = false;
  };

  std::string replace(std::string_view text, std::string_view replacement) const;

 private:
  class Regex;

  std::string literal_;
  bool (*test_)(char32_t) = nullptr;
  std::shared_ptr<const Regex> regex_;
  std::shared_ptr<const Regex> recent_regex_;  // For text with a character that PCRE2 does not know.
};

}  // namespace aprhost::tokenizers

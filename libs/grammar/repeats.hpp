// Keeps a reply from repeating a name within an object, or a string or number within an array of unique
// items. No grammar can say that, and a small model repeats itself readily.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "libs/grammar/token_index.hpp"

namespace aprhost::grammar {

// Follows the texts that a grammar marks as distinct. It compares them as they are spelled.
class Repeats {
 public:
  // Takes out the tokens that would finish a repeat, unless no others are allowed.
  void forbid(const TokenIndex& index, Matcher& matcher, Matcher::State state, TokenSet& allowed) const;
  // The reply has gone on with a byte that led from one state to the other.
  void follow(Matcher::Focus before, char byte, Matcher::Focus after);

 private:
  bool finishes_one(Matcher& matcher, Matcher::State state, std::string_view bytes) const;

  std::vector<std::set<std::string, std::less<>>> seen_;  // By nesting. The last is not empty.
  std::string current_;
};

}  // namespace aprhost::grammar

// Finds out that a text has far more tokens than a limit, without encoding all of it.
#pragma once

#include <string_view>

#include "libs/tokenizer/vocabulary.hpp"

namespace aprhost::tokenizer {

// Up to this count a text is only a little too long, and worth counting exactly.
size_t far_past(size_t max_tokens);

// For one text that grows at its end. A text of up to six bytes for each allowed token costs nothing.
class LengthGauge {
 public:
  // Borrows `vocabulary`.
  LengthGauge(const Vocabulary& vocabulary, size_t max_tokens);

  // The text is now `written` and then `more`.
  bool is_far_over(std::string_view written, std::string_view more);
  // The text has more than this.
  size_t least_tokens() const { return least_tokens_; }

 private:
  const Vocabulary& vocabulary_;
  size_t enough_tokens_;
  size_t prefix_bytes_;  // Of the next count.
  size_t least_tokens_ = 0;
};

}  // namespace aprhost::tokenizer

// The "decoder.*" steps of a description, run on one token at a time.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "aprhost/sdk/tokenizer.hpp"

namespace aprhost::tokenizers {

class Decoder {
 public:
  struct Stream;
  // Changes the text of the stream's next token.
  using Stage = std::function<void(std::string& text, Stream& stream)>;

  // Borrows the description. Throws kCannotLoad for steps that would have to see the end of the text first.
  explicit Decoder(const sdk::TokenizerDescription& description);

  std::string decode(aprh_decode_state& state, int32_t token) const;

 private:
  Stage make(const sdk::Step& step);

  const sdk::TokenizerDescription& description_;
  std::vector<Stage> stages_;
  bool fused_ = false;  // The steps so far have joined the tokens into one text.
  bool strips_start_ = false;
};

}  // namespace aprhost::tokenizers

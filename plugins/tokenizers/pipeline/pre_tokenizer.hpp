// The "pre_tokenizer.*" steps of a description: they cut normalized text into words.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "aprhost/sdk/tokenizer.hpp"

namespace aprhost::tokenizers {

class PreTokenizer {
 public:
  using WordSink = std::function<void(std::string_view word)>;

  // The stages after one stage, and the sink behind them.
  class Rest;
  // `first` says that the text starts the whole input.
  using Stage = std::function<void(std::string_view text, bool first, const Rest& rest)>;

  explicit PreTokenizer(std::span<const sdk::Step> steps);

  // No word is empty. After a ByteLevel step words are plain bytes, which need not be whole characters.
  void split(std::string_view text, bool first, const WordSink& sink) const;

 private:
  void add(const sdk::Step& step);
  void add_byte_level(const sdk::Step& step);
  void add_metaspace(const sdk::Step& step);

  std::vector<Stage> stages_;
};

}  // namespace aprhost::tokenizers

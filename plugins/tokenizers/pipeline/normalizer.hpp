// The "normalizer.*" steps of a description, run in order.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "aprhost/sdk/tokenizer.hpp"

namespace aprhost::tokenizers {

class Normalizer {
 public:
  using Function = std::function<std::string(std::string_view)>;

  explicit Normalizer(std::span<const sdk::Step> steps);

  bool empty() const { return stages_.empty(); }
  // The result is `text` itself, or lives in `storage`. `after_token` says that an added token is before it.
  std::string_view apply(std::string_view text, std::string& storage, bool after_token = false) const;

 private:
  struct Stage {
    Function function;
    bool yields_to_space;  // It is left out for text that follows an added token and starts with a space.
  };

  std::vector<Stage> stages_;
};

}  // namespace aprhost::tokenizers

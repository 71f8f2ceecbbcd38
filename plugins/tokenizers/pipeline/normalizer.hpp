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

  bool empty() const { return functions_.empty(); }
  // The result is `text` itself, or lives in `storage`.
  std::string_view apply(std::string_view text, std::string& storage) const;

 private:
  std::vector<Function> functions_;
};

}  // namespace aprhost::tokenizers

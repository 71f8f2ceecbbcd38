// The ABI lets a tokenizer plugin ignore `ordinary` and `lost`, and cannot say whether one does. Both are
// found out by trying, so that such a plugin gives no wrong ids and loses no text unannounced.
#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/tokenizer.hpp"

namespace aprhost::core {

// Thread-safe. Each trial runs once, when its answer is first needed.
class PluginGaps {
 public:
  // The plugin's own answers.
  struct Calls {
    std::function<std::vector<Token>(std::string_view, const EncodeOptions&)> encode;
    std::function<std::string(std::span<const Token>)> decode;
  };

  // An ordinary added token that a message in the text has, but that the plugin left out of `tokens`.
  std::optional<Token> missed_ordinary(const Calls& plugin, const sdk::TokenizerDescription& description,
                                       std::string_view text, const EncodeOptions& options,
                                       std::span<const Token> tokens) const;
  // The characters of the text that `tokens` lack, if the plugin does not report those itself.
  std::string unreported_loss(const Calls& plugin, const sdk::TokenizerDescription& description,
                              std::string_view text, std::span<const Token> tokens) const;

 private:
  mutable std::once_flag ordinary_tried_;
  mutable std::once_flag loss_tried_;
  mutable bool ignores_ordinary_ = false;
  mutable bool hides_loss_ = false;
};

}  // namespace aprhost::core

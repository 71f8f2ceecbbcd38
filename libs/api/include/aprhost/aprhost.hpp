// aprhost as a library: link aprhost::aprhost. Everything throws aprhost::Error for bad input.
//
// A program keeps working with later versions of the library, without being built again: options only grow at
// the end, and their `struct_size` says how much of them the program knows. Leave it as it is.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "aprhost/sdk/error.hpp"

#define APRHOST_API __attribute__((visibility("default")))

namespace aprhost {

// Its status() is the program's exit code for the same fault.
using Error = sdk::Error;
using Token = int32_t;

struct LoadOptions {
  size_t struct_size = sizeof(LoadOptions);
  std::vector<std::string> plugin_folders = {};  // Searched besides the installed one, which they outrank.
  std::optional<std::string> manifest = {};
  std::string backend = {};     // "cpu", "vulkan:1"; empty for the best one that can run the model.
  uint32_t thread_count = 0;    // Zero for as many as the process may use.
  uint32_t context_tokens = 0;  // Zero for the model's own, at most 8192.
  bool gpu_only = false;
  bool reproducible = false;  // Results do not depend on what the cache holds.
  std::string quantize = {};  // "q8_0", "q4_k_m", ...: quantizes float weights while loading.
  std::string draft = {};     // "lookup", or a smaller model with the same tokenizer.
  // Uses the weights without the adapter that lies in their folder. Otherwise such a folder is refused.
  bool no_lora = false;
  std::string chat_template = {};  // A file whose template replaces the model's.
};

// As a seed: each reply draws its own.
constexpr uint64_t kRandomSeed = UINT64_MAX;

struct GenerateOptions {
  size_t struct_size = sizeof(GenerateOptions);
  uint32_t max_tokens = 2048;
  float temperature = 0;  // Zero always takes the likeliest token.
  uint32_t top_k = 0;     // Zero keeps all.
  float top_p = 1;
  float min_p = 0;
  float repeat_penalty = 1;
  uint32_t repeat_window = 64;
  uint64_t seed = kRandomSeed;  // Any other value, zero too, makes sampling repeatable.
  bool ignore_eos = false;
  bool continues_text = false;  // The reply goes on from plain text, so its leading space is kept.
  std::vector<std::string> stop = {};
  std::string json_schema = {};  // JSON text. A reply that ends with kStop is valid by it.
};

struct ConvertOptions {
  size_t struct_size = sizeof(ConvertOptions);
  std::vector<std::string> plugin_folders = {};
  bool replace = false;
  std::string quantize = {};  // "q8_0", "q4_k_m", ...; or "f32", "f16", "bf16".
  bool no_lora = false;       // This and the next are as in LoadOptions.
  std::string chat_template = {};
};

struct Message {
  std::string role;  // "system", "user" or "assistant".
  std::string content;
};

enum class Finish { kStop, kMaxTokens, kContextFull, kCancelled };

struct Reply {
  std::string text;
  std::string reasoning;  // Only with a schema, where it is kept out of `text` and of the callback.
  std::vector<Token> tokens;
  Finish finish = Finish::kStop;
  uint32_t cached_prompt_tokens = 0;  // Kept from earlier calls.
  uint32_t drafted_tokens = 0;
  uint32_t accepted_tokens = 0;
  double prompt_seconds = 0;  // Until the first token.
  double reply_seconds = 0;
};

// Called for each token with the text that is now complete, which may be empty, and at the end for text that
// was held back. It may call `cancel` and `swap_backend`. What it throws, `generate` throws.
using TextCallback = std::function<void(std::string_view text)>;

// The const functions and `cancel` are thread-safe; the others are for one thread at a time.
class Model {
 public:
  // `name` is a path, or a model on the hub such as ORG/REPO, ORG/REPO:Q4_K_M or
  // hf://ORG/REPO[@REVISION][/FILE], which is downloaded if it is not cached.
  APRHOST_API explicit Model(const std::string& name, const LoadOptions& options = {});
  APRHOST_API Model(Model&& other) noexcept;
  APRHOST_API Model& operator=(Model&& other) noexcept;
  APRHOST_API ~Model();

  // For plain text, with the BOS that the model wants. Special tokens written in the text stay text, unless
  // `parse_special` is set.
  APRHOST_API std::vector<Token> tokenize(std::string_view text, bool parse_special = false) const;
  // The bytes of the text that the vocabulary has no token for, so that the model will not see them.
  APRHOST_API std::string lost_bytes(std::string_view text) const;
  APRHOST_API std::string detokenize(std::span<const Token> tokens) const;
  // Through the model's chat template, ready for the assistant's turn.
  APRHOST_API std::vector<Token> chat_prompt(const std::vector<Message>& messages) const;

  // What the prompt has in common with the last prompts and their replies is not computed again.
  APRHOST_API Reply generate(std::span<const Token> prompt, const GenerateOptions& options = {},
                             const TextCallback& on_text = {});
  // Ends the `generate` under way, if there is one, after its current step. Safe in a signal handler.
  APRHOST_API void cancel() noexcept;

  // Moves the model and its cache. If this throws, the old backend goes on.
  APRHOST_API void swap_backend(const std::string& name);
  APRHOST_API std::string backend();

  // Not part of the installed interface.
  class Parts;
  explicit Model(std::unique_ptr<Parts> parts);
  Parts& parts() { return *parts_; }

 private:
  std::unique_ptr<Parts> parts_;
};

// The name of `destination` chooses the format, as for the program. The output is read back and compared
// before it gets that name.
APRHOST_API void convert_model(const std::string& source, const std::string& destination,
                               const ConvertOptions& options = {});

// Receives warnings, and notices such as the choice of backend, from any thread but one at a time. Without
// it the library says nothing.
APRHOST_API void set_log(std::function<void(bool is_warning, std::string_view message)> receive);

}  // namespace aprhost

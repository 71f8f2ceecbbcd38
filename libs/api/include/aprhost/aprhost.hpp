// aprhost as a library: link aprhost::aprhost. Everything throws aprhost::Error for bad input.
//
// A program keeps working with later versions of the library, without being built again: options only grow at
// the end, and their `struct_size` says how much of them the program knows. Leave it as it is. What `chat`
// hands out grows at the end too, so it always comes by reference.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "aprhost/list_view.hpp"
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
  uint32_t thread_count = 0;    // Zero for one on each physical core that may be used.
  uint32_t context_tokens = 0;  // Zero for the model's own: at most 8192, unless `cache_bytes` is set.
  bool gpu_only = false;
  bool reproducible = false;  // Results depend neither on the cache nor on other requests.
  std::string quantize = {};  // "q8_0", "q4_k_m", ...: quantizes float weights while loading.
  std::string draft = {};     // "lookup", or a smaller model with the same tokenizer.
  // Uses the weights without the adapter that lies in their folder. Otherwise such a folder is refused.
  bool no_lora = false;
  std::string chat_template = {};  // A file whose template replaces the model's.
  uint32_t sequence_count = 4;     // Replies that are generated at once, from 1 to 256. Further ones wait.
  uint64_t cache_bytes = 0;        // The KV cache's budget. Zero for one that fits the free memory.
  // "mapped" computes from the model's file, "packed" from a copy in memory. Empty or "auto" packs what fits.
  std::string weights = {};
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
  // JSON text. A reply that ends with kStop is valid by it. An invalid one is drawn again, unless a callback
  // has seen it. If no valid one comes, the call throws.
  std::string json_schema = {};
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

// What is left empty takes its default. For sampling, that is what the model's makers advise.
struct ChatOptions {
  size_t struct_size = sizeof(ChatOptions);
  std::optional<uint32_t> max_tokens = {};  // By default, until the context is full.
  std::optional<double> temperature = {};   // Zero always takes the likeliest token.
  std::optional<uint32_t> top_k = {};       // Zero keeps all.
  std::optional<double> top_p = {};
  std::optional<double> min_p = {};
  std::optional<double> repeat_penalty = {};
  std::optional<uint64_t> seed = {};
  std::vector<std::string> stop = {};       // They apply to the text, and not to reasoning or calls.
  std::string json_schema = {};             // Of the text, as in GenerateOptions.
  std::string tool_choice = {};             // "auto", "none" or "required".
  std::string forced_tool = {};             // In place of `tool_choice`: the reply is one call of this tool.
  std::optional<bool> parallel_calls = {};  // If false, a reply has at most one call.
  std::optional<bool> reasoning = {};       // For models that can switch it on and off.
  std::optional<uint32_t> top_logprobs = {};  // Asks for log-probabilities, with up to 20 alternatives each.
  std::string extra_json =
      {};  // More fields of the server's chat request, such as {"logit_bias": {"13": -100}}.
  std::stop_token stop_token = {};  // A stop request cancels this reply, and no other.
};

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // JSON text, unless the model wrote it wrongly or was cut off.
};

struct TokenLogprob {
  Token token = 0;
  float logprob = 0;  // The natural logarithm of the model's own probability, before any sampling option.
  std::string bytes;  // They may be part of a character.
  ListView<TokenLogprob> top;  // The likeliest tokens at its place, best first.
};

struct ChatUsage {
  size_t prompt_tokens = 0;
  size_t cached_prompt_tokens = 0;
  size_t reply_tokens = 0;
  size_t drafted_tokens = 0;
  size_t accepted_tokens = 0;
  double prompt_seconds = 0;  // Until the first token.
  double reply_seconds = 0;
};

// What it gives lives as long as it or a copy of it does. Copies are cheap, and any thread may read them.
class ChatReply {
 public:
  APRHOST_API const std::string& text() const;
  APRHOST_API const std::string& reasoning() const;
  APRHOST_API ListView<ToolCall> calls() const;
  APRHOST_API ListView<TokenLogprob> logprobs() const;
  APRHOST_API const std::vector<Token>& prompt() const;
  APRHOST_API const std::vector<Token>& tokens() const;
  APRHOST_API Finish finish() const;  // A reply that ends with its calls has kStop.
  APRHOST_API const ChatUsage& usage() const;

 private:
  friend class Conversation;
  friend class Model;
  struct Data;
  explicit ChatReply(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

  std::shared_ptr<const Data> data_;
};

// It and all that it points to live until the callback returns. Later versions add kinds: skip those.
struct ChatEvent {
  enum class Kind {
    kText,  // `text` is more of the reply's text, in whole characters.
    kReasoning,
    kCall,       // A call begins. `text` is the tool's name.
    kArguments,  // `text` is more of that call's arguments.
    kLogprob,    // It comes before the text that its token begins.
    kToken,      // It comes after the text that it completes.
    kProgress,   // A step has computed a part of a long prompt.
  };

  Kind kind;
  std::string_view text = {};
  size_t call_index = 0;          // Of kCall and kArguments.
  std::string_view call_id = {};  // Of kCall.
  const TokenLogprob* logprob = nullptr;
  Token token = 0;
  size_t done_tokens = 0;  // This and the next are of kProgress.
  size_t prompt_tokens = 0;
};

// Runs on the thread that called `chat`, and may use the model. What it throws, `chat` throws.
using ChatCallback = std::function<void(const ChatEvent& event)>;

// Messages, and the tools that the model may call. All text is UTF-8, and stays text whatever markers it
// holds.
class Conversation {
 public:
  APRHOST_API Conversation(std::initializer_list<Message> messages = {});
  APRHOST_API Conversation(const Conversation& other);
  APRHOST_API Conversation& operator=(const Conversation& other);
  APRHOST_API ~Conversation();

  APRHOST_API Conversation& add(std::string_view role, std::string_view text);
  // With its reasoning and its calls.
  APRHOST_API Conversation& add(const ChatReply& reply);
  APRHOST_API Conversation& add_result(std::string_view call_id, std::string_view text);
  // One message, or an array of them, as the server takes them.
  APRHOST_API Conversation& add_json(std::string_view messages);
  // `parameters` is a JSON schema. The arguments of a strict tool are always valid by it.
  APRHOST_API Conversation& add_tool(std::string_view name, std::string_view description,
                                     std::string_view parameters = {}, bool strict = false);

  // The array of messages, which `add_json` reads.
  APRHOST_API std::string messages_json() const;

 private:
  friend class Model;
  struct Data;
  std::unique_ptr<Data> data_;
};

// Any number of threads may use one model at once, and their replies are generated in one batch. It must not
// be moved or destroyed meanwhile.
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
  // The assistant's next turn, parsed into reasoning, text and calls.
  APRHOST_API ChatReply chat(const Conversation& conversation, const ChatOptions& options = {},
                             const ChatCallback& on_event = {});
  // Ends every `generate` and `chat` that is under way, after the current step. Safe in a signal handler.
  APRHOST_API void cancel() noexcept;

  // Moves the model and its cache. If this throws, the old backend goes on.
  APRHOST_API void swap_backend(const std::string& name);
  APRHOST_API std::string backend();

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

// The name of `destination` chooses the format, as for the program. The output is read back and compared
// before it gets that name.
APRHOST_API void convert_model(const std::string& source, const std::string& destination,
                               const ConvertOptions& options = {});

// Receives warnings, and notices such as the choice of backend, from any thread but one at a time. Without
// it the library says nothing. `receive` must neither throw nor call the library.
APRHOST_API void set_log(std::function<void(bool is_warning, std::string_view message)> receive);

}  // namespace aprhost

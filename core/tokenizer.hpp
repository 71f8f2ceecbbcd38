// The host's side of a tokenizer plugin. Loading a model is the only way to get one.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace aprhost::sdk {
struct TokenizerDescription;
}

namespace aprhost::core {

class Permit;

using Token = int32_t;

// Whose text it is decides which added tokens may match in it. Those for ordinary text always do.
enum class Origin : uint8_t {
  kTemplate,   // All of them.
  kAssistant,  // Markup such as <tool_call>, but no special token.
  kMessage,    // None: system, user and tool text.
};

struct TextSpan {
  size_t begin;  // Bytes.
  size_t end;
  Origin origin;
};

struct EncodeOptions {
  bool add_special = false;         // Run the post-processor, which may add BOS and EOS.
  std::span<const TextSpan> spans;  // Ascending and disjoint. Text outside them is the template's.
  std::string* lost = nullptr;      // Receives the bytes that the vocabulary has no token for.
};

// Immutable and thread-safe. Copies share the plugin's tokenizer.
class Tokenizer {
 public:
  // Turns a stream of tokens into UTF-8. Bytes are held until they form a character, and invalid ones become
  // U+FFFD. An id without a token, as in a padded embedding, gives nothing.
  class Decoder {
   public:
    Decoder(Decoder&&) noexcept;
    Decoder& operator=(Decoder&&) noexcept;
    ~Decoder();

    std::string push(Token token);
    std::string finish();

   private:
    friend class Tokenizer;
    struct State;
    explicit Decoder(std::unique_ptr<State> state);
    std::unique_ptr<State> state_;
  };

  // Opens the permitted plugin.
  Tokenizer(const Permit& permit, std::shared_ptr<const sdk::TokenizerDescription> description);

  // Throws kBadArgument unless `text` is UTF-8.
  std::vector<Token> encode(std::string_view text, const EncodeOptions& options = {}) const;
  // `continues` says that the tokens follow other text, so a leading space is kept.
  Decoder decoder(bool continues = false) const;
  std::string decode(std::span<const Token> tokens) const;

  size_t size() const;
  // The token as the vocabulary spells it; empty for an id without one.
  std::string_view piece(Token token) const;
  bool is_special(Token token) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace aprhost::core

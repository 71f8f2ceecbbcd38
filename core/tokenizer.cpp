#include "core/tokenizer.hpp"

#include "aprhost/sdk/text.hpp"
#include "aprhost/sdk/tokenizer.hpp"
#include "aprhost/sdk/utf8.hpp"
#include "core/plugin_gaps.hpp"
#include "core/registry.hpp"

namespace aprhost::core {

using sdk::Status;

struct Tokenizer::State {
  uint8_t flags(Token token) const {
    return static_cast<size_t>(token) < description->flags.size() ? description->flags[token] : 0;
  }

  // The plugin's own answer.
  std::vector<Token> encode(std::string_view text, const EncodeOptions& options) const;

  std::string plugin;
  std::shared_ptr<const sdk::TokenizerDescription> description;
  const aprh_tokenizer_api* api;
  std::shared_ptr<aprh_tokenizer> handle;
  std::unique_ptr<const PluginGaps> gaps = std::make_unique<PluginGaps>();
};

struct Tokenizer::Decoder::State {
  std::string advance(Token token) {
    aprh_text_sink sink = sdk::sink_into(held);
    sdk::call(tokenizer->api->decode, tokenizer->handle.get(), &stream, token, &sink);
    std::string text;
    size_t offset = 0;
    while (offset < held.size()) {
      const sdk::Character character = sdk::character_at(held, offset);
      if (character.form == sdk::Character::kCutShort && token != APRH_END_OF_TOKENS) break;
      sdk::append_character(text, character.code);
      offset += character.bytes;
    }
    held.erase(0, offset);
    return text;
  }

  std::shared_ptr<const Tokenizer::State> tokenizer;
  aprh_decode_state stream;
  std::string held;
};

Tokenizer::Decoder::Decoder(std::unique_ptr<State> state) : state_(std::move(state)) {}
Tokenizer::Decoder::Decoder(Decoder&&) noexcept = default;
Tokenizer::Decoder& Tokenizer::Decoder::operator=(Decoder&&) noexcept = default;
Tokenizer::Decoder::~Decoder() = default;

std::string Tokenizer::Decoder::push(Token token) {
  return state_->tokenizer->flags(token) == 0 ? std::string() : state_->advance(token);
}

std::string Tokenizer::Decoder::finish() { return state_->advance(APRH_END_OF_TOKENS); }

Tokenizer::Tokenizer(const Permit& permit, std::shared_ptr<const sdk::TokenizerDescription> description) {
  const auto& api = Registry::load<aprh_tokenizer_api>(permit, APRH_TOKENIZER_ID);
  aprh_tokenizer* handle = nullptr;
  sdk::with_subject(sdk::concat("tokenizer plugin '", permit.plugin().id, "'"),
                    [&] { sdk::call(api.open, sdk::AbiTokenizerDescription(*description).get(), &handle); });
  state_ =
      std::make_shared<State>(State{permit.plugin().id, std::move(description), &api, {handle, api.close}});
}

std::vector<Token> Tokenizer::State::encode(std::string_view text, const EncodeOptions& options) const {
  if (const size_t valid = sdk::valid_utf8_bytes(text); valid != text.size()) {
    sdk::fail(Status::kBadArgument, "the text is not valid UTF-8 at byte ", valid);
  }
  std::vector<aprh_text_span> spans;
  size_t end = 0;
  for (const TextSpan& span : options.spans) {
    if (span.begin < end || span.end < span.begin || span.end > text.size()) {
      sdk::fail(Status::kBadArgument, "the span ", span.begin, " to ", span.end, " is out of order or range");
    }
    end = span.end;
    if (span.begin != span.end && span.origin != Origin::kTemplate) {
      spans.push_back({span.begin, span.end, static_cast<uint32_t>(span.origin)});
    }
  }
  std::string unwanted;
  aprh_text_sink lost = sdk::sink_into(options.lost != nullptr ? *options.lost : unwanted);
  const aprh_encode_request request{sizeof request, options.add_special, sdk::to_abi(text),
                                    spans.data(),   spans.size(),        &lost};
  std::vector<Token> tokens;
  aprh_token_sink sink{&tokens, [](void* context, const int32_t* more, uint64_t count) {
                         auto& all = *static_cast<std::vector<Token>*>(context);
                         all.insert(all.end(), more, more + count);
                       }};
  sdk::call(api->encode, handle.get(), &request, &sink);
  for (const Token token : tokens) {
    if (flags(token) == 0) {
      sdk::fail(Status::kFailed, "tokenizer plugin '", plugin, "' made the id ", token,
                ", which is not in the vocabulary");
    }
  }
  return tokens;
}

std::vector<Token> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  const State& state = *state_;
  const size_t lost_before = options.lost != nullptr ? options.lost->size() : 0;
  std::vector<Token> tokens = state.encode(text, options);
  const PluginGaps::Calls calls{
      [&](std::string_view other, const EncodeOptions& with) { return state.encode(other, with); },
      [&](std::span<const Token> others) { return decode(others); }};
  if (const auto missed = state.gaps->missed_ordinary(calls, *state.description, text, options, tokens)) {
    sdk::fail(Status::kCannotLoad, "tokenizer plugin '", state.plugin, "' would split the token '",
              sdk::printable(piece(*missed)),
              "' in a message, since it ignores the description's `ordinary` list; update the plugin");
  }
  if (options.lost != nullptr && options.lost->size() == lost_before)
    *options.lost += state.gaps->unreported_loss(calls, *state.description, text, tokens);
  return tokens;
}

Tokenizer::Decoder Tokenizer::decoder(bool continues) const {
  return Decoder(std::make_unique<Decoder::State>(Decoder::State{state_, {.continues = continues}}));
}

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  Decoder stream = decoder();
  std::string text;
  for (const Token token : tokens) text += stream.push(token);
  text += stream.finish();
  return text;
}

size_t Tokenizer::size() const { return state_->description->pieces.size(); }

std::string_view Tokenizer::piece(Token token) const {
  return state_->flags(token) == 0 ? std::string_view() : state_->description->pieces[token];
}

bool Tokenizer::is_special(Token token) const { return (state_->flags(token) & APRH_TOKEN_SPECIAL) != 0; }

}  // namespace aprhost::core

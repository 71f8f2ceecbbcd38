// What the command line cannot show: origins, streaming, threads and named differences.
#include <gmock/gmock.h>

#include "aprhost/sdk/pieces.hpp"
#include "aprhost/sdk/threads.hpp"
#include "libs/tokenizer/export.hpp"
#include "tests/support/support.hpp"

namespace aprhost::tokenizer {
namespace {

using core::Origin;
using core::Token;
using testing::Contains;
using testing::ElementsAre;
using testing::Not;

constexpr Token kEnd = 256;
constexpr Token kThink = 257;
constexpr Token kSpaces = 258;
constexpr Token kWord = 259;
constexpr Token kOverlap = 260;

Vocabulary load(const Definition& definition) {
  core::ModelFile file{.path = "model", .container = {.dialect = std::string(sdk::kHuggingFaceDialect)}};
  write_native(definition, file.container, std::nullopt);
  return Vocabulary::load(test::registry(), file, {}, std::nullopt);
}

// A byte's id is its value.
Definition byte_tokens(bool normalized = false) {
  Definition definition;
  sdk::TokenizerDescription& description = definition.description;
  description.algorithm = {"byte-bpe",
                           {{"byte_fallback", "false"}, {"fuse_unk", "false"}, {"ignore_merges", "false"}}};
  description.steps = {{"normalizer.NFKC"},
                       {"pre_tokenizer.ByteLevel", {{"add_prefix_space", "false"}, {"use_regex", "true"}}},
                       {"decoder.ByteLevel"}};
  for (int byte = 0; byte < 256; ++byte) {
    description.pieces.push_back(sdk::to_byte_alphabet(std::string(1, static_cast<char>(byte))));
  }
  description.flags.assign(256, APRH_TOKEN_LEARNED);
  description.pieces.insert(description.pieces.end(), {"<|end|>", "</think>", "   ", "word", ">>x<"});
  description.flags.resize(description.pieces.size(),
                           APRH_TOKEN_ADDED | (normalized ? APRH_TOKEN_NORMALIZED : 0));
  description.flags[kEnd] |= APRH_TOKEN_SPECIAL;
  return definition;
}

class Origins : public testing::TestWithParam<bool> {
 protected:
  // The template's text, then that of `origin`, then the template's again.
  std::vector<Token> encode(const std::string& before, const std::string& text, const std::string& after,
                            Origin origin = Origin::kMessage) const {
    const core::TextSpan span{before.size(), before.size() + text.size(), origin};
    return tokenizer_.encode(before + text + after, {.spans = {&span, 1}});
  }

 private:
  core::Tokenizer tokenizer_ = load(byte_tokens(GetParam())).tokenizer;
};

TEST_P(Origins, DecideWhichAddedTokensAreFound) {
  const auto added = [&](Origin origin) {
    std::vector<Token> tokens = encode("", "<|end|></think>   word", "", origin);
    std::erase_if(tokens, [](Token token) { return token < kEnd; });
    return tokens;
  };
  EXPECT_THAT(added(Origin::kTemplate), ElementsAre(kEnd, kThink, kSpaces, kWord));
  EXPECT_THAT(added(Origin::kAssistant), ElementsAre(kThink, kSpaces, kWord));
  EXPECT_THAT(added(Origin::kMessage), ElementsAre(kSpaces, kWord));
}

TEST_P(Origins, AMessageCannotCompleteOrHideAToken) {
  EXPECT_THAT(encode("<|", "end|>", ""), Not(Contains(kEnd)));
  EXPECT_THAT(encode("", "<|end|", ">"), Not(Contains(kEnd)));
  EXPECT_THAT(encode("", ">>x", "<", Origin::kTemplate), ElementsAre(kOverlap));
  EXPECT_THAT(encode("", ">>x", "<|end|>"), ElementsAre('>', '>', 'x', kEnd));
}

TEST_P(Origins, FollowTheTextThroughTheNormalizer) {
  // The ligatures shrink, and the full-width signs become those of the token.
  const std::vector<Token> tokens = encode("\uFB01\uFB01\uFB01<|end|>", "\uFF1C|end|\uFF1E", "<|end|>");
  EXPECT_THAT(tokens,
              ElementsAre('f', 'i', 'f', 'i', 'f', 'i', kEnd, '<', '|', 'e', 'n', 'd', '|', '>', kEnd));
}

INSTANTIATE_TEST_SUITE_P(RawAndNormalized, Origins, testing::Bool());

TEST(Decoder, HoldsBytesUntilTheyFormACharacter) {
  core::Tokenizer::Decoder decoder = load(byte_tokens()).tokenizer.decoder();
  std::vector<std::string> texts;
  for (const Token token : {0xF0, 0x9F, 0xA6, 0x99, 0xE4, 0x61, 9999, -5, 0xE4, 0xB8})
    texts.push_back(decoder.push(token));
  EXPECT_THAT(texts, ElementsAre("", "", "", "\U0001F999", "", "\uFFFDa", "", "", "", ""));
  EXPECT_EQ(decoder.finish(), "\uFFFD");
}

TEST(Decoder, StreamsFallbackBytesAndKeepsTheSpaceOfAContinuation) {
  Definition definition = byte_tokens();
  sdk::TokenizerDescription& description = definition.description;
  description.algorithm.name = "sentencepiece-bpe";
  description.pieces = {"<0xE4>", "<0xB8>", "<0x96>", "\u2581a"};
  description.flags.resize(4);
  description.steps = {{"decoder.Replace", {{"string", "\u2581"}, {"content", " "}}},
                       {"decoder.ByteFallback"},
                       {"decoder.Fuse"},
                       {"decoder.Strip", {{"content", " "}, {"start", "1"}, {"stop", "0"}}}};
  const core::Tokenizer tokenizer = load(definition).tokenizer;
  core::Tokenizer::Decoder decoder = tokenizer.decoder();
  std::vector<std::string> texts;
  for (const Token token : {3, 0, 1, 2, 3}) texts.push_back(decoder.push(token));
  EXPECT_THAT(texts, ElementsAre("a", "", "", "\u4E16", " a"));
  EXPECT_EQ(tokenizer.decoder(true).push(3), " a");
}

TEST(Tokenizer, RefusesInvalidTextAndSpans) {
  const core::Tokenizer tokenizer = load(byte_tokens()).tokenizer;
  const core::TextSpan span{1, 3, Origin::kMessage};
  EXPECT_EQ(test::error_of([&] { tokenizer.encode("a\xED\xA0\x80"); }),
            "2: the text is not valid UTF-8 at byte 1");
  EXPECT_EQ(test::error_of([&] {
              tokenizer.encode("ab", {.spans = {&span, 1}});
            }),
            "2: the span 1 to 3 is out of order or range");
}

TEST(Tokenizer, ServesManyThreads) {
  const core::Tokenizer tokenizer = load(byte_tokens()).tokenizer;
  sdk::parallel_for(400, 4, [&](uint64_t index) {
    const std::string text = sdk::concat("text ", index, " \u4E16<|end|>", std::string(index, 'x'));
    EXPECT_EQ(tokenizer.decode(tokenizer.encode(text)), text);
  });
}

TEST(Definition, NamesTheFirstDifference) {
  const Definition a = byte_tokens();
  Definition b = a;
  EXPECT_EQ(first_difference(a, b), std::nullopt);
  b.chat_templates["default"] = "x";
  EXPECT_EQ(first_difference(a, b), "chat template 'default': none against 'x'");
  b.stop_tokens = {kEnd};
  EXPECT_EQ(first_difference(a, b), "stop token 0: none against 256");
  b.description.steps[0].name = "normalizer.NFC";
  EXPECT_EQ(first_difference(a, b), "step 0: normalizer.NFKC against normalizer.NFC");
  EXPECT_EQ(a.fingerprint(), b.fingerprint());
  b.description.pieces[kWord] = "ward";
  EXPECT_EQ(first_difference(a, b), "token 259: 'word' against 'ward'");
  EXPECT_NE(a.fingerprint(), b.fingerprint());
}

}  // namespace
}  // namespace aprhost::tokenizer

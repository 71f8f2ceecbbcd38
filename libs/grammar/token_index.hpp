// A vocabulary, arranged for finding all the tokens that a grammar allows next.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "libs/grammar/matcher.hpp"

namespace aprhost::tokenizer {
struct Vocabulary;
}

namespace aprhost::grammar {

// One bit for each token, from the lowest bit of the first word.
using TokenSet = std::vector<uint64_t>;

inline bool has_token(const TokenSet& set, int32_t token) { return (set[token / 64] >> token % 64 & 1) != 0; }
// With more tokens allowed, the reply is inside a text that may be nearly anything.
bool is_few(const TokenSet& tokens);
// Takes the tokens among `suspects` that are unwanted out of `allowed`, unless that would leave none.
void take_out(TokenSet& allowed, const TokenSet& suspects,
              const std::function<bool(int32_t token)>& is_unwanted);

// The plain tokens that states allow, by what the states make of the next few bytes. A pattern with a count
// reaches a new state with every token, but nearly all of those look the same from close by.
using Outlooks = std::map<std::u16string, TokenSet>;

// A token that goes on after its first quote, and the one that ends with that quote.
struct QuoteCut {
  int32_t token;
  int32_t up_to_quote;
};

// Made once for a model. Immutable and thread-safe.
class TokenIndex {
 public:
  // Throws kBadArgument if no token ends a reply, or the tokens cannot spell all of JSON.
  explicit TokenIndex(const tokenizer::Vocabulary& vocabulary);

  size_t size() const { return bytes_.size(); }
  // What the token adds to a reply. Empty for special, markup and stop tokens, and for an id without a token.
  std::string_view bytes(int32_t token) const;
  // The special or markup token that is spelled so.
  std::optional<int32_t> control_token(std::string_view text) const;

  // Those that hold a quote.
  const TokenSet& quoted() const { return quoted_; }
  // Those whose first quote follows no space or backslash, so that it would end a string, and the stop
  // tokens.
  const std::vector<int32_t>& closing_tokens() const { return closing_tokens_; }
  const std::vector<QuoteCut>& quote_cuts() const { return quote_cuts_; }
  // Those that are only ASCII punctuation and whitespace, and the stop tokens.
  const std::vector<int32_t>& punctuation() const { return punctuation_; }
  TokenSet allowed(Matcher& matcher, Matcher::State state, Outlooks& outlooks) const;

 private:
  // The nodes of a trie in preorder.
  struct Node {
    uint32_t after;  // The index of the first node that is not below this one.
    int32_t token;   // That ends here, or -1.
    uint16_t depth;  // Bytes before this one.
    uint8_t byte;
  };
  using Trie = std::vector<Node>;

  void read_tokens(const tokenizer::Vocabulary& vocabulary);
  void require_alphabet();
  void find_endings();
  Trie make_trie(std::vector<int32_t> tokens) const;
  TokenSet allowed_plain(Matcher& matcher, Matcher::State state, Outlooks& outlooks) const;
  void walk(const Trie& trie, Matcher& matcher, Matcher::State state, TokenSet& allowed) const;

  std::vector<std::string> bytes_;
  size_t longest_ = 0;
  std::map<std::string, int32_t, std::less<>> control_tokens_;
  std::vector<int32_t> stop_tokens_;
  TokenSet quoted_;
  std::vector<int32_t> closing_tokens_;
  std::vector<QuoteCut> quote_cuts_;
  std::vector<int32_t> punctuation_;
  // Nearly all tokens are plain: a few whole characters that JSON need not escape. Inside a string, only
  // their length matters, and so only the others are walked.
  Trie plain_;
  Trie others_;
  std::vector<TokenSet> plain_up_to_;  // By the number of characters.
};

}  // namespace aprhost::grammar

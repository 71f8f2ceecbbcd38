#include "libs/grammar/token_index.hpp"

#include <algorithm>
#include <bit>
#include <bitset>
#include <cctype>

#include "aprhost/sdk/text.hpp"
#include "aprhost/sdk/utf8.hpp"
#include "libs/tokenizer/definition.hpp"
#include "libs/tokenizer/markers.hpp"
#include "libs/tokenizer/token_bytes.hpp"
#include "libs/tokenizer/vocabulary.hpp"

namespace aprhost::grammar {
namespace {

constexpr uint32_t kMaxPlainBytes = 24;
constexpr size_t kMaxOutlookStates = 256;

void insert(TokenSet& set, int32_t token) { set[token / 64] |= uint64_t{1} << token % 64; }

bool needs_escape(int byte) { return byte < 0x20 || byte == '"' || byte == '\\'; }

// Zero unless the token is plain.
uint32_t plain_characters(std::string_view bytes) {
  if (bytes.size() > kMaxPlainBytes || sdk::valid_utf8_bytes(bytes) != bytes.size()) return 0;
  uint32_t count = 0;
  for (const char letter : bytes) {
    const auto byte = static_cast<uint8_t>(letter);
    if (needs_escape(byte)) return 0;
    if ((byte & 0xC0) != 0x80) ++count;
  }
  return count;
}

// The automaton as far as a plain token can reach from `start`: for each state, breadth first, the bytes at
// which the target changes, each with the target's place in that order. Empty if it is too large to pay.
std::u16string outlook(Matcher& matcher, Matcher::State start) {
  std::vector<Matcher::State> states = {Matcher::kDead, start};
  std::u16string description;
  size_t next = 1;
  for (uint32_t depth = 0; depth < kMaxPlainBytes; ++depth) {
    for (const size_t end = states.size(); next < end; ++next) {
      Matcher::State before = Matcher::kDead;
      for (int byte = 0; byte < 0x100; ++byte) {
        const Matcher::State target = needs_escape(byte) ? before : matcher.after_byte(states[next], byte);
        if (target == before) continue;
        const size_t place = std::find(states.begin(), states.end(), target) - states.begin();
        if (place == kMaxOutlookStates) return {};
        if (place == states.size()) states.push_back(target);
        description += {static_cast<char16_t>(byte), static_cast<char16_t>(place)};
        before = target;
      }
      description += u'\xFFFF';
    }
  }
  return description;
}

}  // namespace

bool is_few(const TokenSet& tokens) {
  const size_t most = std::clamp<size_t>(tokens.size() * 64 / 16, 64, 2000);
  size_t count = 0;
  return std::ranges::none_of(
      tokens, [&](uint64_t word) { return word != 0 && (count += std::popcount(word)) > most; });
}

void take_out(TokenSet& allowed, const TokenSet& suspects,
              const std::function<bool(int32_t token)>& is_unwanted) {
  TokenSet left = allowed;
  for (size_t word = 0; word < allowed.size(); ++word) {
    for (uint64_t rest = allowed[word] & suspects[word]; rest != 0; rest &= rest - 1) {
      const int bit = std::countr_zero(rest);
      if (is_unwanted(static_cast<int32_t>(word * 64 + bit))) left[word] ^= uint64_t{1} << bit;
    }
  }
  if (std::ranges::any_of(left, [](uint64_t word) { return word != 0; })) allowed = std::move(left);
}

TokenIndex::TokenIndex(const tokenizer::Vocabulary& vocabulary) : stop_tokens_(vocabulary.stop_tokens) {
  if (stop_tokens_.empty()) {
    sdk::fail(sdk::Status::kBadArgument,
              "this model's replies cannot be constrained: it has no token that ends one");
  }
  read_tokens(vocabulary);
  require_alphabet();
  find_endings();

  std::vector<int32_t> plain;
  std::vector<int32_t> others;
  plain_up_to_.assign(kMaxPlainBytes + 1, TokenSet((size() + 63) / 64));
  for (int32_t token = 0; token < static_cast<int32_t>(size()); ++token) {
    if (bytes_[token].empty()) continue;
    longest_ = std::max(longest_, bytes_[token].size());
    const uint32_t count = plain_characters(bytes_[token]);
    (count == 0 ? others : plain).push_back(token);
    if (count != 0) insert(plain_up_to_[count], token);
  }
  for (size_t count = 1; count < plain_up_to_.size(); ++count) {
    TokenSet& set = plain_up_to_[count];
    for (size_t word = 0; word < set.size(); ++word) set[word] |= plain_up_to_[count - 1][word];
  }
  plain_ = make_trie(std::move(plain));
  others_ = make_trie(std::move(others));
}

void TokenIndex::read_tokens(const tokenizer::Vocabulary& vocabulary) {
  const sdk::TokenizerDescription& description = vocabulary.definition->description;
  bytes_.resize(description.pieces.size());
  for (int32_t token = 0; token < static_cast<int32_t>(size()); ++token) {
    if (std::find(stop_tokens_.begin(), stop_tokens_.end(), token) != stop_tokens_.end()) continue;
    // At the start of a reply it may lose a space, which a grammar must bear.
    std::string bytes = tokenizer::token_bytes(vocabulary.tokenizer, token);
    if (tokenizer::is_control(description, token)) {
      control_tokens_.emplace(std::move(bytes), token);
    } else if (bytes.size() <= tokenizer::kMaxPieceBytes) {
      bytes_[token] = std::move(bytes);
    }
  }
}

// With a token for each byte that a grammar may insist on, a text that can be finished can be finished in
// tokens. Any other character has an escape.
void TokenIndex::require_alphabet() {
  std::bitset<256> alone;
  for (const std::string& bytes : bytes_) {
    if (bytes.size() == 1) alone.set(static_cast<uint8_t>(bytes[0]));
  }
  for (char letter = '\n'; letter <= '~'; letter = letter == '\n' ? ' ' : static_cast<char>(letter + 1)) {
    if (alone[letter]) continue;
    sdk::fail(sdk::Status::kBadArgument, "this model's replies cannot be constrained: it has no token for '",
              sdk::printable({&letter, 1}), "'");
  }
  bool can_finish_characters = true;
  for (size_t byte = 0x80; byte < 0xC0; ++byte) can_finish_characters = can_finish_characters && alone[byte];
  if (can_finish_characters) return;
  for (std::string& bytes : bytes_) {
    if (sdk::valid_utf8_bytes(bytes) != bytes.size()) bytes.clear();
  }
}

void TokenIndex::find_endings() {
  quoted_.resize((size() + 63) / 64);
  closing_tokens_ = punctuation_ = stop_tokens_;
  std::map<std::string_view, int32_t> with_quote;
  for (int32_t token = 0; token < static_cast<int32_t>(size()); ++token) {
    const std::string_view bytes = bytes_[token];
    const auto is_mark = [](char c) { return c > 0 && c < 0x7F && std::isalnum(c) == 0; };
    if (!bytes.empty() && std::ranges::all_of(bytes, is_mark)) punctuation_.push_back(token);
    const size_t quote = bytes.find('"');
    if (quote == std::string_view::npos) continue;
    insert(quoted_, token);
    with_quote.emplace(bytes, token);
    if (quote == 0 || (bytes[quote - 1] != ' ' && bytes[quote - 1] != '\\')) closing_tokens_.push_back(token);
  }
  for (const auto& [bytes, token] : with_quote) {
    const auto cut = with_quote.find(bytes.substr(0, bytes.find('"') + 1));
    if (cut != with_quote.end() && cut->second != token) quote_cuts_.push_back({token, cut->second});
  }
}

TokenIndex::Trie TokenIndex::make_trie(std::vector<int32_t> tokens) const {
  std::sort(tokens.begin(), tokens.end(), [&](int32_t a, int32_t b) { return bytes_[a] < bytes_[b]; });
  Trie trie;
  std::vector<uint32_t> path;
  const auto leave = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) trie[path.back()].after = trie.size();
  };
  for (const int32_t token : tokens) {
    const std::string& bytes = bytes_[token];
    // The last byte always gets a new node, so two tokens with the same bytes each have one.
    size_t shared = 0;
    while (shared < std::min(path.size(), bytes.size() - 1) &&
           trie[path[shared]].byte == static_cast<uint8_t>(bytes[shared])) {
      ++shared;
    }
    leave(shared);
    for (size_t depth = shared; depth < bytes.size(); ++depth) {
      path.push_back(trie.size());
      trie.push_back({0, -1, static_cast<uint16_t>(depth), static_cast<uint8_t>(bytes[depth])});
    }
    trie.back().token = token;
  }
  leave(0);
  return trie;
}

std::string_view TokenIndex::bytes(int32_t token) const {
  return static_cast<size_t>(token) < size() ? bytes_[token] : std::string_view();
}

std::optional<int32_t> TokenIndex::control_token(std::string_view text) const {
  const auto found = control_tokens_.find(text);
  if (found == control_tokens_.end()) return std::nullopt;
  return found->second;
}

TokenSet TokenIndex::allowed_plain(Matcher& matcher, Matcher::State state, Outlooks& outlooks) const {
  if (const std::optional<uint32_t> room = matcher.free_room(state, kMaxPlainBytes))
    return plain_up_to_[*room];
  // Where few letters may come next, the walk is short anyway.
  int letter_count = 0;
  for (uint8_t letter = 'a'; letter <= 'z'; ++letter) {
    if (matcher.after_byte(state, letter) != Matcher::kDead) ++letter_count;
  }
  const std::u16string key = letter_count > 20 ? outlook(matcher, state) : std::u16string();
  if (const auto known = outlooks.find(key); known != outlooks.end()) return known->second;
  TokenSet set = plain_up_to_[0];
  walk(plain_, matcher, state, set);
  if (!key.empty()) outlooks.emplace(key, set);
  return set;
}

TokenSet TokenIndex::allowed(Matcher& matcher, Matcher::State state, Outlooks& outlooks) const {
  TokenSet set = allowed_plain(matcher, state, outlooks);
  walk(others_, matcher, state, set);
  for (const int32_t token : matcher.tokens(state)) insert(set, token);
  if (matcher.is_complete(state)) {
    for (const int32_t token : stop_tokens_) insert(set, token);
  }
  return set;
}

void TokenIndex::walk(const Trie& trie, Matcher& matcher, Matcher::State state, TokenSet& allowed) const {
  std::vector<Matcher::State> path(longest_ + 1, state);
  for (size_t i = 0; i < trie.size();) {
    const Node& node = trie[i];
    const Matcher::State next = matcher.after_byte(path[node.depth], node.byte);
    if (next == Matcher::kDead) {
      i = node.after;
      continue;
    }
    path[node.depth + 1] = next;
    if (node.token >= 0) insert(allowed, node.token);
    ++i;
  }
}

}  // namespace aprhost::grammar

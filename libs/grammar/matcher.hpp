// Runs a grammar as a deterministic automaton that is built as far as it is used.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "libs/grammar/grammar.hpp"

namespace aprhost::grammar {

// A state is the set of all parser stacks that fit the text so far. Stacks with the same top are stored once,
// over the set of what lies below it, so an ambiguous grammar does not multiply them. Equal sets have one
// number. From every state but kDead the text can be finished. One thread at a time.
class Matcher {
 public:
  using State = uint32_t;
  static constexpr State kDead = 0;

  // What a state is in the middle of.
  struct Focus {
    uint8_t depth = 0;
    uint8_t distance = 0;       // Of a string from matching its pattern, in characters, up to 255.
    bool is_in_string = false;  // A JSON string that the model may choose.
    bool is_distinct = false;   // A string or number that is marked so.
    bool is_contested = false;  // One that is not.
  };

  // Borrows the grammar, which is settled.
  explicit Matcher(const Grammar& grammar);
  // Its tables point into one another.
  Matcher(Matcher&&) = default;
  Matcher& operator=(Matcher&&) = default;

  State start(Grammar::Id root);
  State after_byte(State state, uint8_t byte) {
    const uint32_t block = blocks_[rows_[state]][byte >> 4];
    const State known = blocks_[block][byte & 15];
    return known != 0 ? known - 1 : learn(state, byte);
  }
  State after_token(State state, int32_t token);

  Focus focus(State state) const { return foci_[state]; }
  bool is_complete(State state) const;
  // The control tokens that may come next.
  std::vector<int32_t> tokens(State state) const;
  // Inside a string that takes any text: a number n such that a text of up to `most` characters that JSON
  // need not escape may come next if, and only if, it has at most n.
  std::optional<uint32_t> free_room(State state, uint32_t most) const;

  // The same state in this matcher. With a new matcher, that drops all else that `other` has learnt.
  State adopt(const Matcher& other, State state);
  size_t memory_bytes() const { return set_bytes_ + blocks_.size() * sizeof(Block); }
  // Work past a limit since the last call throws kInferenceFailed.
  void renew_allowance() { steps_ = 0; }
  size_t steps() const { return steps_; }

 private:
  // The top of some stacks. For rules other than texts, `at.count` is the number of parts or bytes done.
  // For members, `at.state` is the number of the set of those written, and `at.code` is a Place.
  struct Entry {
    Grammar::Id rule;
    uint32_t depth;
    TextRule::Position at;
    State below;
  };
  enum Place : char32_t { kBeforeFirst, kAfterMember, kNode };  // Plus the number of the node.
  using Entries = std::vector<Entry>;
  struct ByBytes {
    size_t operator()(const Entry& entry) const;
    bool operator()(const Entry& a, const Entry& b) const;
  };
  using Block = std::array<uint32_t, 16>;

  State learn(State state, uint8_t byte);
  State advance(State state, uint8_t byte);
  uint8_t first_alike(State state, uint8_t byte);
  State close();
  void expand(const Entry& entry, Entries& tops);
  void expand_members(const Entry& entry, const MemberSet& members);
  uint32_t intern_written(MemberSet::Written written);
  void enter(Grammar::Id rule, uint32_t depth, State below);
  State merge(Entries entries);
  State unite(std::u32string states);
  State intern(Entries entries);
  Focus focus_of(const Entries& entries) const;
  State copy(const Matcher& other, State state, std::unordered_map<State, State>& copies);
  void spend(size_t steps);

  const Grammar* grammar_;
  std::vector<Entries> sets_;
  std::vector<Focus> foci_;
  std::unordered_map<std::string_view, State> numbers_;  // By the bytes of the entries in sets_.
  std::unordered_map<std::u32string, State> unions_;
  std::unordered_map<State, ByteCuts> cuts_;
  std::unordered_map<MemberSet::Written, uint32_t> written_numbers_;
  std::vector<const MemberSet::Written*> written_;
  // Transitions, in two levels as most states see few bytes. A state's row lists a block for each high half
  // of a byte, and that holds one more than the next state, or zero if it is not known. Block 0 is all zero.
  std::vector<uint32_t> rows_;
  std::vector<Block> blocks_;
  Entries work_;
  size_t set_bytes_ = 0;
  size_t steps_ = 0;
};

}  // namespace aprhost::grammar

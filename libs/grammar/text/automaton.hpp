// A set of texts, as a deterministic automaton over characters.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "libs/grammar/effort.hpp"
#include "libs/grammar/text/char_set.hpp"

namespace aprhost::grammar {

// State 0 is the start, and every state can reach one that accepts. The empty set has no states.
class Automaton {
 public:
  static constexpr uint32_t kNever = UINT32_MAX;

  struct Edge {
    char32_t first;
    char32_t last;
    uint32_t target;
  };
  struct State {
    uint32_t edge_end = 0;  // Its edges follow those of the state before. They are ascending and disjoint.
    bool accepts = false;
    uint32_t shortest = kNever;  // Characters to the nearest state that accepts.
  };

  // Names a state while an automaton is being made.
  using Key = std::u32string;
  using Link = std::function<void(CharRange range, const Key& target)>;
  // Links the state to its successors, by ascending characters, and says whether it accepts.
  using Expand = std::function<bool(const Key& state, const Link& link)>;

  static Automaton explore(const Key& start, const Expand& expand, Effort& effort);
  static Automaton any();
  static Automaton words(std::vector<std::string_view> words, Effort& effort);
  // The texts that do not contain `marker`, which is ASCII and has its first character only once.
  // Nor do they complete it, if its first `written` characters stand before them.
  static Automaton without(std::string_view marker, Effort& effort, uint32_t written = 0);
  static Automaton either(std::vector<Automaton> automata, Effort& effort);

  Automaton both(const Automaton& other, Effort& effort) const { return combine(other, true, effort); }
  Automaton minus(const Automaton& other, Effort& effort) const { return combine(other, false, effort); }

  bool matches(std::string_view text) const;
  bool is_any() const;
  // The steps that a copy takes.
  uint64_t weight() const;
  const std::vector<State>& states() const { return states_; }
  // The edges of a state from the first that holds `code` or a later character.
  std::span<const Edge> edges_from(uint32_t state, char32_t code = 0) const;

 private:
  Automaton combine(const Automaton& other, bool wanted, Effort& effort) const;
  void trim();

  std::vector<State> states_;
  std::vector<Edge> edges_;
};

}  // namespace aprhost::grammar

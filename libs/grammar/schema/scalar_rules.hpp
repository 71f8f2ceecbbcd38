// The rules for the strings and numbers of some shapes. Those of all the shapes are joined as far as they can
// be, so that the matcher does not follow each.
#pragma once

#include <string_view>

#include "libs/grammar/grammar.hpp"
#include "libs/grammar/schema/alternatives.hpp"

namespace aprhost::grammar {

struct StringForm {
  TextRule::Spelling spelling;
  const Automaton* within = nullptr;  // If not null, the only texts that can be written.
  std::string name;                   // Of `within`. Empty if its rules are not to be shared.
};

// Without quotes.
Grammar::Id string_rule(Grammar& grammar, Alternatives& alternatives, const Alternatives::Shapes& shapes,
                        const StringForm& form);
Grammar::Id number_rule(Grammar& grammar, Alternatives& alternatives, const Alternatives::Shapes& shapes);

inline uint32_t clamped(uint64_t count) {
  return static_cast<uint32_t>(std::min<uint64_t>(count, kUnbounded));
}

}  // namespace aprhost::grammar

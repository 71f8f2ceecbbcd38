// What a reply may be: a context-free grammar over bytes and control tokens.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "libs/grammar/member_set.hpp"
#include "libs/grammar/text/pattern.hpp"
#include "libs/grammar/text/text_rule.hpp"

namespace aprhost::grammar {

// Of arrays and objects in a reply. Below what readers of JSON take, this program's among them.
constexpr uint32_t kMaxNesting = 100;

// Built rule by rule, from the parts up. A rule that refers to itself must read something first. Equal
// literals, patterns and sequences are one rule.
class Grammar {
 public:
  using Id = uint32_t;
  enum class Kind : uint8_t { kLiteral, kToken, kText, kSequence, kChoice, kRepeat, kMembers };

  struct Rule {
    Kind kind;
    bool nests = false;        // Its parts are one level deeper.
    bool is_distinct = false;  // A text that differs from all others so marked in its array or object.
    uint32_t value = 0;        // The token, the index of the text or members, or a least count.
    uint32_t most = 0;
    uint32_t depth = kUnbounded;  // The least nesting of a match; unbounded if there is none.
    std::vector<Id> parts;
    std::string bytes;
  };

  Grammar() = default;
  Grammar(const Grammar&) = delete;
  Grammar& operator=(const Grammar&) = delete;

  Id literal(std::string bytes);
  Id token(int32_t token);
  Id text(Automaton automaton, TextRule::Spelling spelling = TextRule::Spelling::kPlain,
          uint32_t min_length = 0, uint32_t max_length = kUnbounded);
  // The plain texts in which a regular expression is found.
  Id pattern(std::string_view source);
  Id sequence(std::vector<Id> parts);
  Id nested(std::vector<Id> parts);
  // Options can be added until `settle`, which is how a rule comes to refer to itself.
  Id choice(std::vector<Id> options = {});
  void add_option(Id choice, Id option);
  // `part` does not match the empty text.
  Id repeat(Id part, uint32_t least, uint32_t most);
  Id optional(Id part) { return choice({part, sequence({})}); }
  // The same, with its texts marked as distinct. `rule` is a text, or a choice of such rules.
  Id distinct(Id rule);
  Id members(MemberSet members);
  // A rule that is never read, and has the least depth within which `count` of the options match.
  Id several_of(std::vector<Id> options, uint32_t count);
  // The rule that `make` gave when the key first came.
  Id shared(const std::string& key, const std::function<Id()>& make);
  const Automaton& shared_texts(const std::string& key, const std::function<Automaton()>& make);

  // Finds the depth of the rules made since the last call.
  void find_depths();
  // The same, and frees what only building needs.
  void settle();

  const Rule& operator[](Id id) const { return rules_[id]; }
  const TextRule& text_of(const Rule& rule) const { return texts_[rule.value]; }
  const MemberSet& members_of(const Rule& rule) const { return member_sets_[rule.value]; }
  Patterns& patterns() { return patterns_; }
  // All that goes into this grammar is counted here.
  Effort& effort() { return effort_; }

 private:
  Id add(Rule rule);
  Id add_once(Rule rule);

  std::vector<Rule> rules_;
  std::vector<TextRule> texts_;
  std::vector<MemberSet> member_sets_;
  Id settled_ = 0;
  Effort effort_;
  Patterns patterns_{effort_};
  std::unordered_multimap<size_t, Id> by_hash_;
  std::unordered_map<std::string, Id> shared_;
  std::unordered_map<std::string, Automaton> shared_texts_;
};

}  // namespace aprhost::grammar

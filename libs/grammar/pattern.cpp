#include "libs/grammar/pattern.hpp"

#include <algorithm>
#include <map>

#include "libs/grammar/pattern_syntax.hpp"

namespace aprhost::grammar {
namespace {

using ExpressionKind = Expression::Kind;
using Key = Automaton::Key;

// Thompson's construction, and then the subset construction.
class Search {
 public:
  // Borrows `expression`.
  Search(const Expression& expression, Effort& effort) : effort_(effort) {
    add({ExpressionKind::kCharacter, &all_, {kFound}});
    start_ = add({ExpressionKind::kChoice});
    const char32_t skip = add({ExpressionKind::kCharacter, &all_, {start_}});
    const char32_t match = build(expression, kFound);
    nodes_[start_].next = {skip, match};
    seen_.resize(nodes_.size());
  }

  Automaton automaton() {
    // The first state stands apart, as ^ holds only there.
    const Key first = {static_cast<char32_t>(nodes_.size())};
    const auto expand = [&](const Key& state, const Automaton::Link& link) {
      const bool at_start = state == first;
      const Key nodes = at_start ? closure({start_}, true, false) : state;
      link_successors(nodes, link);
      return closure(nodes, at_start, true) == Key{kFound};
    };
    return Automaton::explore(first, expand, effort_);
  }

 private:
  static constexpr char32_t kFound = 0;

  struct Node {
    ExpressionKind kind;  // kCharacter, kStart, kEnd, or kChoice for one that reads nothing.
    const CharSet* characters = nullptr;
    Key next;
  };

  char32_t add(Node node) {
    effort_.spend(24);
    nodes_.push_back(std::move(node));
    return nodes_.size() - 1;
  }

  // Gives the node that matches `expression` and goes on at `next`.
  char32_t build(const Expression& expression, char32_t next) {
    effort_.spend(1);
    if (expression.kind == ExpressionKind::kRepeat) return build_repeat(expression, next);
    if (expression.kind == ExpressionKind::kSequence) {
      for (size_t i = expression.parts.size(); i-- > 0;) next = build(expression.parts[i], next);
      return next;
    }
    if (expression.kind != ExpressionKind::kChoice)
      return add({expression.kind, &expression.characters, {next}});
    Key options;
    for (const Expression& part : expression.parts) options += build(part, next);
    return add({ExpressionKind::kChoice, nullptr, options});
  }

  char32_t build_repeat(const Expression& repeat, char32_t next) {
    const Expression& part = repeat.parts[0];
    char32_t head = next;
    if (repeat.most == Expression::kUnbounded) {
      head = add({ExpressionKind::kChoice});
      const char32_t again = build(part, head);
      nodes_[head].next = {again, next};
    } else {
      for (uint32_t i = repeat.least; i < repeat.most; ++i) {
        head = add({ExpressionKind::kChoice, nullptr, {build(part, head), next}});
      }
    }
    for (uint32_t i = 0; i < repeat.least; ++i) head = build(part, head);
    return head;
  }

  // The nodes that wait for a character or the end. Once there is a match, the others no longer matter.
  Key closure(Key work, bool at_start, bool at_end) {
    ++round_;
    Key result;
    while (!work.empty()) {
      effort_.spend(2);
      const char32_t id = work.back();
      work.pop_back();
      if (id == kFound) return {kFound};
      if (seen_[id] == round_) continue;
      seen_[id] = round_;
      const ExpressionKind kind = nodes_[id].kind;
      if (kind == ExpressionKind::kCharacter || (kind == ExpressionKind::kEnd && !at_end)) {
        result += id;
      } else if (kind != ExpressionKind::kStart || at_start) {
        work += nodes_[id].next;
      }
    }
    std::sort(result.begin(), result.end());
    return result;
  }

  // Sweeps over the characters, with the nodes that read the current one.
  void link_successors(const Key& nodes, const Automaton::Link& link) {
    std::vector<std::pair<char32_t, char32_t>>
        toggles;  // A character, and the node that starts or ends there.
    for (const char32_t id : nodes) {
      if (nodes_[id].kind != ExpressionKind::kCharacter) continue;
      effort_.spend(8 * nodes_[id].characters->ranges().size());
      for (const CharRange range : nodes_[id].characters->ranges()) {
        toggles.emplace_back(range.first, id);
        toggles.emplace_back(range.last + 1, id);
      }
    }
    std::sort(toggles.begin(), toggles.end());
    std::map<Key, Key> closures;
    Key readers;
    for (size_t i = 0; i + 1 < toggles.size(); ++i) {
      const auto place = std::lower_bound(readers.begin(), readers.end(), toggles[i].second);
      if (place != readers.end() && *place == toggles[i].second) {
        readers.erase(place);
      } else {
        readers.insert(place, toggles[i].second);
      }
      effort_.spend(1 + readers.size() / 16);
      if (readers.empty() || toggles[i].first == toggles[i + 1].first) continue;
      const auto [known, is_new] = closures.try_emplace(readers);
      if (is_new) {
        Key targets;
        for (const char32_t id : readers) targets += nodes_[id].next;
        known->second = closure(targets, false, false);
      }
      link({toggles[i].first, toggles[i + 1].first - 1}, known->second);
    }
  }

  Effort& effort_;
  const CharSet all_ = CharSet::all();
  std::vector<Node> nodes_;
  char32_t start_;
  std::vector<uint32_t> seen_;  // For each node, the last round that reached it.
  uint32_t round_ = 0;
};

}  // namespace

Automaton compile_pattern(std::string_view source, Effort& effort) {
  const PatternSyntax syntax = parse_pattern(source, effort);
  Automaton result = Search(syntax.body, effort).automaton();
  for (const Expression& part : syntax.required)
    result = result.both(Search(part, effort).automaton(), effort);
  for (const Expression& part : syntax.forbidden)
    result = result.minus(Search(part, effort).automaton(), effort);
  return result;
}

}  // namespace aprhost::grammar

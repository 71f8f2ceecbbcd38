#include "libs/grammar/text/pattern.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "libs/grammar/text/pattern_syntax.hpp"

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
    // The first state stands apart, as ^ holds only there. The others end with the side of the last
    // character.
    const Key first;
    const auto expand = [&](const Key& state, const Automaton::Link& link) {
      const bool at_start = state.empty();
      const Key nodes = at_start ? closure({start_}, true, false) : state.substr(0, state.size() - 1);
      const auto before = at_start ? kOutside : static_cast<Side>(state.back());
      if (has_boundaries_) {
        link_across_boundaries(nodes, at_start, before, link);
      } else {
        link_successors(
            nodes, [&](CharRange range, const Key& target) { link(range, target + char32_t{kOutside}); });
      }
      return closure(nodes, at_start, true, boundary(before, kOutside)) == Key{kFound};
    };
    return Automaton::explore(first, expand, effort_);
  }

 private:
  static constexpr char32_t kFound = 0;

  // Of a word. Validators disagree on where characters outside ASCII are.
  enum Side : char32_t { kOutside, kInside, kDisputed };
  using Boundary = std::optional<ExpressionKind>;

  // The assertion that holds between the two. It is kChoice if neither does.
  static Boundary boundary(Side before, Side after) {
    if (before == kDisputed || after == kDisputed) return ExpressionKind::kChoice;
    return before == after ? ExpressionKind::kNoBoundary : ExpressionKind::kBoundary;
  }

  void link_across_boundaries(const Key& nodes, bool at_start, Side before, const Automaton::Link& link) {
    constexpr std::pair<CharRange, Side> kRuns[] = {
        {{0, '/'}, kOutside},    {{'0', '9'}, kInside},
        {{':', '@'}, kOutside},  {{'A', 'Z'}, kInside},
        {{'[', '^'}, kOutside},  {{'_', '_'}, kInside},
        {{'`', '`'}, kOutside},  {{'a', 'z'}, kInside},
        {{'{', 0x7F}, kOutside}, {{0x80, kLastCharacter}, kDisputed}};
    for (const auto& run : kRuns) {
      link_successors(closure(nodes, at_start, false, boundary(before, run.second)), [&](CharRange range,
                                                                                         const Key& target) {
        range = {std::max(range.first, run.first.first), std::min(range.last, run.first.last)};
        if (range.first <= range.last) link(range, target + char32_t{run.second});
      });
    }
  }

  struct Node {
    ExpressionKind kind;  // kCharacter, an assertion, or kChoice for one that reads nothing.
    const CharSet* characters = nullptr;
    Key next;
  };

  static bool is_boundary(ExpressionKind kind) {
    return kind == ExpressionKind::kBoundary || kind == ExpressionKind::kNoBoundary;
  }

  char32_t add(Node node) {
    effort_.spend(24);
    has_boundaries_ = has_boundaries_ || is_boundary(node.kind);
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
  Key closure(Key work, bool at_start, bool at_end, Boundary here = std::nullopt) {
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
      if (kind == ExpressionKind::kCharacter || (kind == ExpressionKind::kEnd && !at_end) ||
          (is_boundary(kind) && !here)) {
        result += id;
      } else if (is_boundary(kind) ? kind == here : kind != ExpressionKind::kStart || at_start) {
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
  bool has_boundaries_ = false;
};

Automaton search_all(const PatternSyntax& syntax, Effort& effort) {
  Automaton result = Search(syntax.body, effort).automaton();
  for (const Expression& part : syntax.required)
    result = result.both(Search(part, effort).automaton(), effort);
  for (const Expression& part : syntax.forbidden)
    result = result.minus(Search(part, effort).automaton(), effort);
  return result;
}

}  // namespace

Automaton compile_pattern(std::string_view source, Effort& effort) {
  return search_all(parse_pattern(source, effort), effort);
}

void Patterns::check(std::string_view source) {
  if (!checked_.emplace(source).second) return;
  sdk::with_subject("is not a regular expression", [&] { parse_pattern(source, effort_); });
}

const Patterns::Compiled& Patterns::operator[](std::string_view source) {
  effort_.spend(8 + source.size() / 8);
  if (const auto found = compiled_.find(source); found != compiled_.end()) return found->second;
  const PatternSyntax syntax = parse_pattern(source, effort_);
  std::optional<Automaton> texts;
  if (!syntax.is_unreadable)
    texts = effort_.attempt(10'000'000, [&](Effort& own) { return search_all(syntax, own); });
  const bool is_exact = texts && syntax.is_exact;
  return compiled_[std::string(source)] = {texts ? std::move(*texts) : Automaton::any(), is_exact};
}

const Automaton& Patterns::own(std::string_view source) {
  if (const auto found = own_.find(source); found != own_.end()) return found->second;
  return own_[std::string(source)] = compile_pattern(source, effort_);
}

void Patterns::clear() {
  own_.clear();
  checked_.clear();
  compiled_.clear();
}

}  // namespace aprhost::grammar

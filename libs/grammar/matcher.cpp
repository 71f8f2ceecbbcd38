#include "libs/grammar/matcher.hpp"

#include <algorithm>
#include <cstddef>
#include <type_traits>
#include <unordered_set>

namespace aprhost::grammar {
namespace {

using Kind = Grammar::Kind;
using State = Matcher::State;

// The rule at the bottom of every stack. It is on top when the text is complete.
constexpr Grammar::Id kEnd = UINT32_MAX;
constexpr size_t kMaxSteps = 8'000'000;
// Up to so many, it is quicker to try each byte than to find the bytes that they read alike.
constexpr size_t kFewStacks = 2;
// What the tables spend on one item, beside its own bytes.
constexpr size_t kOverheadBytes = 96;

template <class Item>
std::string_view bytes_of(const Item* items, size_t count) {
  static_assert(std::has_unique_object_representations_v<Item>);
  return {reinterpret_cast<const char*>(items), count * sizeof(Item)};
}

}  // namespace

size_t Matcher::ByBytes::operator()(const Entry& entry) const {
  return std::hash<std::string_view>()(bytes_of(&entry, 1));
}

bool Matcher::ByBytes::operator()(const Entry& a, const Entry& b) const {
  return bytes_of(&a, 1) == bytes_of(&b, 1);
}

Matcher::Matcher(const Grammar& grammar) : grammar_(&grammar), sets_(1), foci_(1), rows_(1), blocks_(1) {
  intern_written({});
}

State Matcher::start(Grammar::Id root) {
  enter(root, 0, intern({{kEnd, 0, {}, kDead}}));
  return close();
}

// The lowest byte that every stack of the state reads as it reads `byte`.
uint8_t Matcher::first_alike(State state, uint8_t byte) {
  const auto [known, is_new] = cuts_.try_emplace(state);
  ByteCuts& cuts = known->second;
  for (size_t i = 0; is_new && i < sets_[state].size(); ++i) {
    const Entry& entry = sets_[state][i];
    if (entry.rule == kEnd) continue;
    const Grammar::Rule& rule = (*grammar_)[entry.rule];
    if (rule.kind == Kind::kText) grammar_->text_of(rule).add_cuts(entry.at, cuts);
    if (rule.kind != Kind::kLiteral) continue;
    const auto next = static_cast<uint8_t>(rule.bytes[entry.at.count]);
    cuts.set(next).set(next + 1);
  }
  if (is_new) set_bytes_ += kOverheadBytes;
  while (byte > 0 && !cuts[byte]) --byte;
  return byte;
}

State Matcher::advance(State state, uint8_t byte) {
  spend(sets_[state].size());
  for (Entry entry : sets_[state]) {
    if (entry.rule == kEnd) continue;
    const Grammar::Rule& rule = (*grammar_)[entry.rule];
    if (rule.kind == Kind::kText
            ? grammar_->text_of(rule).advance(entry.at, byte)
            : rule.kind == Kind::kLiteral && static_cast<uint8_t>(rule.bytes[entry.at.count++]) == byte) {
      work_.push_back(entry);
    }
  }
  return close();
}

State Matcher::learn(State state, uint8_t byte) {
  const uint8_t first = sets_[state].size() > kFewStacks ? first_alike(state, byte) : byte;
  const State next = first == byte ? advance(state, byte) : after_byte(state, first);
  if (rows_[state] == 0) {
    rows_[state] = blocks_.size();
    blocks_.emplace_back();
  }
  if (blocks_[rows_[state]][byte >> 4] == 0) {
    blocks_[rows_[state]][byte >> 4] = blocks_.size();
    blocks_.emplace_back();
  }
  blocks_[blocks_[rows_[state]][byte >> 4]][byte & 15] = next + 1;
  return next;
}

State Matcher::after_token(State state, int32_t token) {
  for (Entry entry : sets_[state]) {
    if (entry.rule == kEnd) continue;
    const Grammar::Rule& rule = (*grammar_)[entry.rule];
    entry.at.count = 1;
    if (rule.kind == Kind::kToken && rule.value == static_cast<uint32_t>(token)) work_.push_back(entry);
  }
  return close();
}

// Expands work_ until every stack has something on top that reads.
State Matcher::close() {
  if (work_.empty()) return kDead;
  Entries tops;
  std::unordered_set<Entry, ByBytes, ByBytes> seen;
  for (size_t round = 0; !work_.empty(); ++round) {
    const Entry entry = work_.back();
    work_.pop_back();
    spend(4);
    // Most closures are a few entries, and for those a repetition costs less than the table.
    if (round < 16 || seen.insert(entry).second) expand(entry, tops);
  }
  return merge(std::move(tops));
}

void Matcher::expand(const Entry& entry, Entries& tops) {
  if (entry.rule == kEnd) return tops.push_back(entry);
  const Grammar::Rule& rule = (*grammar_)[entry.rule];
  const uint32_t done = entry.at.count;
  const auto resumed = [&](uint32_t count) {
    return intern({{entry.rule, entry.depth, {0, count}, entry.below}});
  };
  bool ends = false;
  switch (rule.kind) {
    case Kind::kLiteral:
    case Kind::kToken:
      ends = done == (rule.kind == Kind::kToken ? 1 : rule.bytes.size());
      if (!ends) tops.push_back(entry);
      break;
    case Kind::kText:
      ends = grammar_->text_of(rule).can_end(entry.at);
      tops.push_back(entry);
      break;
    case Kind::kChoice:
      for (const Grammar::Id option : rule.parts) enter(option, entry.depth, entry.below);
      break;
    case Kind::kSequence:
      ends = rule.parts.empty();
      if (ends) break;
      // The last part takes the sequence's place, so a long chain of members does not deepen the stack.
      enter(rule.parts[done], entry.depth + (rule.nests ? 1 : 0),
            done + 1 == rule.parts.size() ? entry.below : resumed(done + 1));
      break;
    case Kind::kRepeat:
      ends = done >= rule.value;
      if (done == rule.most) break;
      enter(rule.parts[0], entry.depth, resumed(rule.most == kUnbounded && ends ? done : done + 1));
      break;
    case Kind::kMembers: expand_members(entry, grammar_->members_of(rule)); break;
  }
  if (ends) work_.insert(work_.end(), sets_[entry.below].begin(), sets_[entry.below].end());
}

void Matcher::expand_members(const Entry& entry, const MemberSet& members) {
  const MemberSet::Layout& layout = members.layout();
  const std::vector<MemberSet::Node>& nodes = members.nodes();
  const TextRule::Position& at = entry.at;
  spend(nodes.size() / 16);
  const MemberSet::Progress progress(*grammar_, members, *written_[at.state], at.count,
                                     kMaxNesting - entry.depth);
  const auto read = [&](Grammar::Id rule, const TextRule::Position& then) {
    enter(rule, entry.depth, intern({{entry.rule, entry.depth, then, entry.below}}));
  };
  if (at.code < kNode && progress.may_close()) {
    enter(at.code == kBeforeFirst ? layout.close_empty : layout.close, entry.depth, entry.below);
  }
  if (at.code == kAfterMember) {
    if (progress.allows_other() || progress.allows_any(nodes[0]))
      read(layout.separator, {at.state, at.count, kNode});
    return;
  }
  const uint32_t node = at.code == kBeforeFirst ? 0 : at.code - kNode;
  const uint32_t more = members.one_more(at.count);
  if (node == 0 && progress.allows_other()) read(layout.others, {at.state, more, kAfterMember});
  for (uint32_t child = node + 1; child < nodes[node].after; child = nodes[child].after) {
    if (!progress.allows_any(nodes[child])) continue;
    if (nodes[child].after > child + 1) {
      read(nodes[child].rule, {at.state, at.count, kNode + child});
    } else {
      read(nodes[child].rule,
           {intern_written(members.with(*written_[at.state], nodes[child].first)), more, kAfterMember});
    }
  }
}

uint32_t Matcher::intern_written(MemberSet::Written written) {
  const auto [found, is_new] = written_numbers_.try_emplace(std::move(written), written_.size());
  if (is_new) {
    set_bytes_ += kOverheadBytes + found->first.size();
    written_.push_back(&found->first);
  }
  return found->second;
}

// Only a rule that can be finished within the limit on nesting is begun.
void Matcher::enter(Grammar::Id rule, uint32_t depth, State below) {
  if (uint64_t{depth} + (*grammar_)[rule].depth <= kMaxNesting) work_.push_back({rule, depth, {}, below});
}

// Sorts the entries, and joins those that differ only in what is below them.
State Matcher::merge(Entries entries) {
  const auto top = [](const Entry& entry) { return bytes_of(&entry, 1).substr(0, offsetof(Entry, below)); };
  spend(entries.size());
  std::sort(entries.begin(), entries.end(), [&](const Entry& a, const Entry& b) { return top(a) < top(b); });
  size_t kept = 0;
  for (size_t first = 0, last = 0; first < entries.size(); first = last) {
    std::u32string belows;
    for (; last < entries.size() && top(entries[last]) == top(entries[first]); ++last)
      belows += static_cast<char32_t>(entries[last].below);
    entries[kept] = entries[first];
    if (belows.size() > 1) entries[kept].below = unite(std::move(belows));
    ++kept;
  }
  entries.resize(kept);
  entries.shrink_to_fit();
  return intern(std::move(entries));
}

State Matcher::unite(std::u32string states) {
  std::sort(states.begin(), states.end());
  states.erase(std::unique(states.begin(), states.end()), states.end());
  if (states.size() == 1) return states[0];
  if (const auto found = unions_.find(states); found != unions_.end()) return found->second;
  Entries all;
  for (const State state : states) all.insert(all.end(), sets_[state].begin(), sets_[state].end());
  const State joined = merge(std::move(all));
  set_bytes_ += kOverheadBytes + states.size() * sizeof(State);
  return unions_[std::move(states)] = joined;
}

State Matcher::intern(Entries entries) {
  if (entries.empty()) return kDead;
  // Moving a vector leaves its items where they are, so the key stays valid.
  const auto [found, is_new] = numbers_.try_emplace(bytes_of(entries.data(), entries.size()), sets_.size());
  if (is_new) {
    set_bytes_ += kOverheadBytes + entries.capacity() * sizeof(Entry);
    foci_.push_back(focus_of(entries));
    sets_.push_back(std::move(entries));
    rows_.push_back(0);
  }
  return found->second;
}

Matcher::Focus Matcher::focus_of(const Entries& entries) const {
  Focus focus;
  uint32_t distance = kUnbounded;
  for (const Entry& entry : entries) {
    focus.depth = std::max(focus.depth, static_cast<uint8_t>(entry.depth));
    if (entry.rule == kEnd) continue;
    const Grammar::Rule& rule = (*grammar_)[entry.rule];
    // A string has begun with its quote, and a number with its first character.
    if (rule.kind != Kind::kText || (!grammar_->text_of(rule).is_json() && entry.at.state == 0)) continue;
    (rule.is_distinct ? focus.is_distinct : focus.is_contested) = true;
    if (grammar_->text_of(rule).is_json())
      distance = std::min(distance, grammar_->text_of(rule).distance(entry.at));
  }
  focus.is_in_string = distance != kUnbounded;
  if (focus.is_in_string) focus.distance = std::min<uint32_t>(distance, UINT8_MAX);
  return focus;
}

bool Matcher::is_complete(State state) const {
  return std::any_of(sets_[state].begin(), sets_[state].end(),
                     [](const Entry& top) { return top.rule == kEnd; });
}

std::vector<int32_t> Matcher::tokens(State state) const {
  std::vector<int32_t> tokens;
  for (const Entry& entry : sets_[state]) {
    if (entry.rule != kEnd && (*grammar_)[entry.rule].kind == Kind::kToken) {
      tokens.push_back(static_cast<int32_t>((*grammar_)[entry.rule].value));
    }
  }
  return tokens;
}

std::optional<uint32_t> Matcher::free_room(State state, uint32_t most) const {
  uint32_t room = 0;
  bool exact = true;
  for (const Entry& entry : sets_[state]) {
    if (entry.rule == kEnd) continue;
    const Grammar::Rule& rule = (*grammar_)[entry.rule];
    if (rule.kind == Kind::kText && grammar_->text_of(rule).is_free(entry.at)) {
      room = std::max(room, grammar_->text_of(rule).room(entry.at));
      exact = exact && grammar_->text_of(rule).is_json();
    } else if (rule.kind != Kind::kLiteral || rule.bytes[entry.at.count] != '"') {
      exact = false;
    }
  }
  if (room < most && !exact) return std::nullopt;
  return std::min(room, most);
}

State Matcher::adopt(const Matcher& other, State state) {
  std::unordered_map<State, State> copies;
  return copy(other, state, copies);
}

State Matcher::copy(const Matcher& other, State state, std::unordered_map<State, State>& copies) {
  if (const auto found = copies.find(state); found != copies.end()) return found->second;
  Entries entries = other.sets_[state];
  for (Entry& entry : entries) {
    entry.below = copy(other, entry.below, copies);
    if (entry.rule != kEnd && (*grammar_)[entry.rule].kind == Kind::kMembers) {
      entry.at.state = intern_written(*other.written_[entry.at.state]);
    }
  }
  return copies[state] = intern(std::move(entries));
}

void Matcher::spend(size_t steps) {
  steps_ += steps;
  if (steps_ <= kMaxSteps) return;
  work_.clear();
  sdk::fail(sdk::Status::kInferenceFailed,
            "the schema leaves too many ways to read the reply: one token takes over ", kMaxSteps, " steps");
}

}  // namespace aprhost::grammar

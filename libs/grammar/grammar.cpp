#include "libs/grammar/grammar.hpp"

#include <algorithm>
#include <queue>

namespace aprhost::grammar {

using Id = Grammar::Id;

Id Grammar::add(Rule rule) {
  effort_.spend(48 + rule.parts.size() + rule.bytes.size());
  rules_.push_back(std::move(rule));
  return rules_.size() - 1;
}

Id Grammar::add_once(Rule rule) {
  effort_.spend(4 + rule.parts.size() + rule.bytes.size() / 4);
  size_t hash = std::hash<std::string>()(rule.bytes) + rule.value;
  for (const Id part : rule.parts) hash = (hash ^ part) * 0x100000001B3;
  for (auto [known, end] = by_hash_.equal_range(hash); known != end; ++known) {
    const Rule& other = rules_[known->second];
    if (other.kind == rule.kind && other.value == rule.value && other.parts == rule.parts &&
        other.bytes == rule.bytes)
      return known->second;
  }
  return by_hash_.emplace(hash, add(std::move(rule)))->second;
}

Id Grammar::shared(const std::string& key, const std::function<Id()>& make) {
  effort_.spend(8 + key.size() / 4);
  if (const auto found = shared_.find(key); found != shared_.end()) return found->second;
  return shared_[key] = make();
}

const Automaton& Grammar::shared_texts(const std::string& key, const std::function<Automaton()>& make) {
  if (const auto found = shared_texts_.find(key); found != shared_texts_.end()) return found->second;
  return shared_texts_[key] = make();
}

Id Grammar::literal(std::string bytes) {
  return add_once({.kind = Kind::kLiteral, .bytes = std::move(bytes)});
}

Id Grammar::token(int32_t token) {
  return add_once({.kind = Kind::kToken, .value = static_cast<uint32_t>(token)});
}

Id Grammar::text(Automaton automaton, TextRule::Spelling spelling, uint32_t min_length, uint32_t max_length) {
  TextRule rule(std::move(automaton), spelling, min_length, max_length, effort_);
  if (rule.is_empty()) return choice();
  texts_.push_back(std::move(rule));
  return add({.kind = Kind::kText, .value = static_cast<uint32_t>(texts_.size() - 1)});
}

Id Grammar::pattern(std::string_view source) {
  return shared(sdk::concat("pattern ", source), [&] { return text(compile_pattern(source, effort_)); });
}

Id Grammar::sequence(std::vector<Id> parts) {
  return add_once({.kind = Kind::kSequence, .parts = std::move(parts)});
}

Id Grammar::nested(std::vector<Id> parts) {
  return add({.kind = Kind::kSequence, .nests = true, .parts = std::move(parts)});
}

Id Grammar::choice(std::vector<Id> options) {
  return add({.kind = Kind::kChoice, .parts = std::move(options)});
}

void Grammar::add_option(Id choice, Id option) { rules_[choice].parts.push_back(option); }

Id Grammar::repeat(Id part, uint32_t least, uint32_t most) {
  if (least > most) return choice();
  return add({.kind = Kind::kRepeat, .value = least, .most = most, .parts = {part}});
}

Id Grammar::distinct(Id rule) {
  return shared(sdk::concat("distinct ", rule), [&] {
    Rule copy{.kind = rules_[rule].kind,
              .is_distinct = true,
              .value = rules_[rule].value,
              .parts = rules_[rule].parts};
    for (Id& part : copy.parts) part = distinct(part);
    return add(std::move(copy));
  });
}

Id Grammar::members(MemberSet members) {
  member_sets_.push_back(std::move(members));
  return add({.kind = Kind::kMembers,
              .value = static_cast<uint32_t>(member_sets_.size() - 1),
              .parts = {member_sets_.back().witness()}});
}

Id Grammar::several_of(std::vector<Id> options, uint32_t count) {
  return add({.kind = Kind::kChoice, .value = count, .parts = std::move(options)});
}

void Grammar::settle() {
  find_depths();
  patterns_.clear();
  by_hash_ = decltype(by_hash_)();
  shared_ = decltype(shared_)();
  shared_texts_.clear();
  rules_.shrink_to_fit();
}

// Dijkstra's search, as Knuth extended it to grammars: parts are reported to their rules by ascending depth.
// A choice is settled by its first report, and a sequence by its last.
void Grammar::find_depths() {
  using Report = std::pair<uint32_t, Id>;
  std::priority_queue<Report, std::vector<Report>, std::greater<>> reports;
  std::vector<std::vector<Id>> users(rules_.size() - settled_);
  std::vector<size_t> awaited(users.size(), 1);
  for (Id id = settled_; id < rules_.size(); ++id) {
    const Rule& rule = rules_[id];
    const bool needs_all = rule.kind == Kind::kSequence || rule.kind == Kind::kMembers;
    if (needs_all) awaited[id - settled_] += rule.parts.size();
    if (rule.kind == Kind::kChoice) awaited[id - settled_] = std::max(rule.value, 1U);
    if (rule.kind != Kind::kChoice && (rule.kind != Kind::kRepeat || rule.value == 0)) reports.emplace(0, id);
    for (const Id part : rule.parts) {
      if (part >= settled_) {
        users[part - settled_].push_back(id);
      } else if (rules_[part].depth != kUnbounded) {
        reports.emplace(rules_[part].depth, id);
      }
    }
  }
  while (!reports.empty()) {
    const auto [depth, id] = reports.top();
    reports.pop();
    Rule& rule = rules_[id];
    if (rule.depth != kUnbounded || --awaited[id - settled_] > 0) continue;
    rule.depth = depth + (rule.nests ? 1 : 0);
    for (const Id user : users[id - settled_]) reports.emplace(rule.depth, user);
  }
  settled_ = rules_.size();
}

}  // namespace aprhost::grammar

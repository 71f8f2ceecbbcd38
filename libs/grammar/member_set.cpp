#include "libs/grammar/member_set.hpp"

#include <algorithm>
#include <numeric>
#include <set>
#include <tuple>

#include "aprhost/sdk/utf8.hpp"
#include "libs/grammar/grammar.hpp"

namespace aprhost::grammar {
namespace {

bool has_bit(const MemberSet::Written& written, uint32_t member) {
  return member / 8 < written.size() && (written[member / 8] >> member % 8 & 1) != 0;
}

// The values of a member, and of all that it needs directly or through others.
Grammar::Id with_all_needs(Grammar& grammar, const std::vector<MemberSet::Member>& members, uint32_t member) {
  if (members[member].needs.empty()) return members[member].after;
  std::set<uint32_t> seen = {member};
  std::vector<Grammar::Id> parts;
  for (std::vector<uint32_t> work = {member}; !work.empty();) {
    const MemberSet::Member& next = members[work.back()];
    work.pop_back();
    grammar.effort().spend(4 + 4 * next.needs.size());
    parts.push_back(next.after);
    for (const uint32_t needed : next.needs) {
      if (seen.insert(needed).second) work.push_back(needed);
    }
  }
  return grammar.sequence(std::move(parts));
}

}  // namespace

MemberSet::MemberSet(Grammar& grammar, std::vector<Member> members, const Layout& layout, const Spell& spell)
    : layout_(layout), slots_(members.size()) {
  grammar.effort().spend(32 + 32 * members.size());
  std::vector<uint32_t> order(members.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](uint32_t i) { return std::tie(members[i].before, members[i].key); });
  std::vector<uint32_t> places(members.size());
  for (uint32_t place = 0; place < order.size(); ++place) places[order[place]] = place;

  std::vector<Grammar::Id> all;
  std::vector<Grammar::Id> demands;
  for (uint32_t i = 0; i < members.size(); ++i) {
    all.push_back(with_all_needs(grammar, members, i));
    slots_[places[i]] = {all.back(), members[i].is_required};
    for (const uint32_t needed : members[i].needs) needs_.emplace_back(places[i], places[needed]);
    if (!members[i].is_required) continue;
    required_.push_back(places[i]);
    demands.push_back(all.back());
  }
  if (layout.least > required_.size()) {
    demands.push_back(grammar.choice({layout.others, grammar.several_of(std::move(all), layout.least)}));
  }
  const bool fits = std::max<size_t>(layout.least, required_.size()) <= layout.most;
  witness_ = fits ? grammar.sequence(std::move(demands)) : grammar.choice();
  if (!needs_.empty()) layout_.most = kUnbounded;

  std::vector<Member> sorted;
  sorted.reserve(members.size());
  for (const uint32_t i : order) sorted.push_back(std::move(members[i]));
  const auto count = static_cast<uint32_t>(sorted.size());
  nodes_.push_back({0, 0, count, 0});
  for (uint32_t first = 0, last = 0; first < count; first = last) {
    while (last < count && sorted[last].before == sorted[first].before) ++last;
    const size_t node = nodes_.size();
    nodes_.push_back({sorted[first].before, first, last, 0});
    add_children(sorted, first, last, 0, spell);
    nodes_[node].after = nodes_.size();
  }
  nodes_[0].after = nodes_.size();
  nodes_.shrink_to_fit();
}

// The keys from `first` to `last` agree up to `offset`.
void MemberSet::add_children(const std::vector<Member>& sorted, uint32_t first, uint32_t last, size_t offset,
                             const Spell& spell) {
  for (uint32_t end = first; first < last; first = end) {
    const std::string_view key = std::string_view(sorted[first].key).substr(offset);
    const auto node = static_cast<uint32_t>(nodes_.size());
    if (key.empty()) {
      nodes_.push_back({sorted[first].after, first, ++end, node + 1});
      continue;
    }
    const std::string_view character = key.substr(0, sdk::character_at(key, 0).bytes);
    while (end < last && sorted[end].key.compare(offset, character.size(), character) == 0) ++end;
    const std::string_view other = std::string_view(sorted[end - 1].key).substr(offset);
    const size_t equal = std::ranges::mismatch(key, other).in1 - key.begin();
    const size_t shared = std::max(character.size(), sdk::valid_utf8_bytes(key.substr(0, equal)));
    nodes_.push_back({spell(key.substr(0, shared)), first, end, 0});
    add_children(sorted, first, end, offset + shared, spell);
    nodes_[node].after = nodes_.size();
  }
}

MemberSet::Written MemberSet::with(Written written, uint32_t member) const {
  written.resize((slots_.size() + 7) / 8);
  written[member / 8] = static_cast<char>(written[member / 8] | 1 << member % 8);
  return written;
}

uint32_t MemberSet::one_more(uint32_t count) const {
  return layout_.most == kUnbounded ? std::min(count + 1, layout_.least) : count + 1;
}

MemberSet::Progress::Progress(const Grammar& grammar, const MemberSet& set, const Written& written,
                              uint32_t count, uint32_t room)
    : grammar_(grammar), set_(set), written_(written), count_(count), room_(room) {
  for (const uint32_t member : set.required_) {
    if (!has_bit(written, member) && missing_count_++ == 0) next_required_ = member;
  }
  for (const auto& [member, needed] : set.needs_) {
    if (has_bit(written, member) && !has_bit(written, needed)) ++missing_count_;
  }
}

bool MemberSet::Progress::allows_other() const {
  if (set_.layout_.keeps_order && missing_count_ > 0) return false;
  return has_spare_place() && grammar_[set_.layout_.others].depth <= room_;
}

bool MemberSet::Progress::allows_any(const Node& node) const {
  if (next_required_ >= node.first && next_required_ < node.last) return true;
  for (uint32_t member = node.first; member < node.last; ++member) {
    const Slot& slot = set_.slots_[member];
    if ((slot.is_required ? !set_.layout_.keeps_order : has_spare_place()) && !has_bit(written_, member) &&
        grammar_[slot.witness].depth <= room_) {
      return true;
    }
  }
  return false;
}

}  // namespace aprhost::grammar

#include "libs/grammar/text/automaton.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <unordered_map>

#include "aprhost/sdk/utf8.hpp"

namespace aprhost::grammar {
namespace {

constexpr uint64_t kStateSteps = 64;
constexpr uint64_t kWordStateSteps = 12;
constexpr uint64_t kEdgeSteps = 6;

}  // namespace

Automaton Automaton::explore(const Key& start, const Expand& expand, Effort& effort) {
  std::unordered_map<Key, uint32_t> ids = {{start, 0}};
  std::vector<const Key*> keys = {&ids.begin()->first};
  Automaton result;
  const Link link = [&](CharRange range, const Key& target) {
    const auto [found, is_new] = ids.try_emplace(target, keys.size());
    effort.spend(kEdgeSteps + target.size() + (is_new ? kStateSteps : 0));
    if (is_new) keys.push_back(&found->first);
    std::vector<Edge>& edges = result.edges_;
    if (edges.size() > (result.states_.empty() ? 0 : result.states_.back().edge_end) &&
        edges.back().target == found->second && edges.back().last + 1 == range.first) {
      edges.back().last = range.last;
    } else {
      edges.push_back({range.first, range.last, found->second});
    }
  };
  while (result.states_.size() < keys.size()) {
    const bool accepts = expand(*keys[result.states_.size()], link);
    result.states_.push_back({static_cast<uint32_t>(result.edges_.size()), accepts});
  }
  result.trim();
  return result;
}

Automaton Automaton::any() {
  Automaton result;
  result.edges_ = {{0, 0xD7FF, 0}, {0xE000, kLastCharacter, 0}};
  result.states_ = {{2, true, 0}};
  return result;
}

Automaton Automaton::words(std::vector<std::string_view> words, Effort& effort) {
  std::sort(words.begin(), words.end());
  // A state stands for the words from `first` to `last`, which agree up to `offset`.
  struct Prefix {
    size_t first;
    size_t last;
    size_t offset;
  };
  Automaton result;
  for (std::deque<Prefix> queue = {{0, words.size(), 0}}; !queue.empty(); queue.pop_front()) {
    auto [first, last, offset] = queue.front();
    effort.spend(kWordStateSteps + last - first);
    bool accepts = false;
    for (; first < last && words[first].size() == offset; ++first) accepts = true;
    for (size_t end = first; first < last; first = end) {
      const sdk::Character character = sdk::character_at(words[first], offset);
      const std::string_view bytes = words[first].substr(offset, character.bytes);
      while (end < last && words[end].substr(offset).starts_with(bytes)) ++end;
      result.edges_.push_back(
          {character.code, character.code, static_cast<uint32_t>(result.states_.size() + queue.size())});
      queue.push_back({first, end, offset + character.bytes});
    }
    result.states_.push_back({static_cast<uint32_t>(result.edges_.size()), accepts});
  }
  result.trim();
  return result;
}

Automaton Automaton::without(std::string_view marker, Effort& effort, uint32_t written) {
  const auto expand = [&](const Key& state, const Link& link) {
    for (char32_t code = 0; code < 0x80; ++code) {
      const auto byte = static_cast<char>(code);
      const char32_t matched = byte == marker[state[0]] ? state[0] + 1 : byte == marker[0] ? 1 : 0;
      if (matched < marker.size()) link({code, code}, {matched});
    }
    link({0x80, 0xD7FF}, {0});
    link({0xE000, kLastCharacter}, {0});
    return true;
  };
  return explore({written}, expand, effort);
}

// A state lists the automata that are still reading, each with its own state.
Automaton Automaton::either(std::vector<Automaton> automata, Effort& effort) {
  Key start;
  for (uint32_t i = 0; i < automata.size(); ++i) {
    if (!automata[i].states_.empty()) start += {i, 0};
  }
  const auto expand = [&](const Key& state, const Link& link) {
    std::map<char32_t, Key> targets;  // From each character at which they change.
    bool accepts = false;
    for (size_t i = 0; i < state.size(); i += 2) {
      accepts = accepts || automata[state[i]].states_[state[i + 1]].accepts;
      for (const Edge& edge : automata[state[i]].edges_from(state[i + 1])) {
        effort.spend(kEdgeSteps);
        targets.try_emplace(edge.first);
        targets.try_emplace(edge.last + 1);
      }
    }
    for (size_t i = 0; i < state.size(); i += 2) {
      for (const Edge& edge : automata[state[i]].edges_from(state[i + 1])) {
        for (auto run = targets.find(edge.first); run->first <= edge.last; ++run) {
          effort.spend(2);
          run->second += {state[i], edge.target};
        }
      }
    }
    for (auto run = targets.begin(); run != targets.end(); ++run) {
      if (!run->second.empty()) link({run->first, std::next(run)->first - 1}, run->second);
    }
    return accepts;
  };
  return explore(start, expand, effort);
}

// Runs the two side by side. Where `other` has no edge, its state becomes kNever.
Automaton Automaton::combine(const Automaton& other, bool wanted, Effort& effort) const {
  if (states_.empty()) return {};
  if (wanted && (is_any() || other.is_any())) {
    const Automaton& narrower = is_any() ? other : *this;
    effort.spend(narrower.weight());
    return narrower;
  }
  const auto expand = [&](const Key& state, const Link& link) {
    const bool lost = state[1] == kNever;
    effort.spend(edges_from(state[0]).size());
    for (const Edge& edge : edges_from(state[0])) {
      char32_t next = edge.first;
      for (const Edge& theirs : lost ? std::span<const Edge>() : other.edges_from(state[1], edge.first)) {
        if (theirs.first > edge.last) break;
        if (!wanted && theirs.first > next) link({next, theirs.first - 1}, {edge.target, kNever});
        const CharRange shared{std::max(next, theirs.first), std::min(edge.last, theirs.last)};
        link(shared, {edge.target, theirs.target});
        next = shared.last + 1;
      }
      if (!wanted && next <= edge.last) link({next, edge.last}, {edge.target, kNever});
    }
    return states_[state[0]].accepts && (!lost && other.states_[state[1]].accepts) == wanted;
  };
  return explore({0, other.states_.empty() ? kNever : 0}, expand, effort);
}

bool Automaton::matches(std::string_view text) const {
  if (states_.empty()) return false;
  uint32_t state = 0;
  for (size_t offset = 0; offset < text.size();) {
    const sdk::Character character = sdk::character_at(text, offset);
    offset += character.bytes;
    const std::span<const Edge> edges = edges_from(state, character.code);
    if (edges.empty() || edges[0].first > character.code) return false;
    state = edges[0].target;
  }
  return states_[state].accepts;
}

bool Automaton::is_any() const {
  if (states_.size() != 1) return false;
  char32_t count = 0;
  for (const Edge& edge : edges_) count += edge.last - edge.first + 1;
  return count == kLastCharacter + 1 - 0x800;
}

uint64_t Automaton::weight() const { return 3 * (states_.size() + edges_.size()); }

std::span<const Automaton::Edge> Automaton::edges_from(uint32_t state, char32_t code) const {
  const auto first = edges_.begin() + (state == 0 ? 0 : states_[state - 1].edge_end);
  const auto last = edges_.begin() + states_[state].edge_end;
  return {std::partition_point(first, last, [&](const Edge& edge) { return edge.last < code; }), last};
}

// Searches backwards from the states that accept, and drops those that it does not reach.
void Automaton::trim() {
  // The states that lead to a state s are in `sources`, from starts[s] to starts[s + 1].
  std::vector<uint32_t> starts(states_.size() + 1);
  for (const Edge& edge : edges_) ++starts[edge.target];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<uint32_t> sources(edges_.size());
  std::vector<uint32_t> queue;
  for (uint32_t state = 0; state < states_.size(); ++state) {
    for (const Edge& edge : edges_from(state)) sources[--starts[edge.target]] = state;
    if (!states_[state].accepts) continue;
    states_[state].shortest = 0;
    queue.push_back(state);
  }
  for (size_t i = 0; i < queue.size(); ++i) {
    for (uint32_t place = starts[queue[i]]; place < starts[queue[i] + 1]; ++place) {
      if (states_[sources[place]].shortest != kNever) continue;
      states_[sources[place]].shortest = states_[queue[i]].shortest + 1;
      queue.push_back(sources[place]);
    }
  }
  std::vector<uint32_t> renamed;
  renamed.reserve(states_.size());
  uint32_t kept = 0;
  for (const State& state : states_) renamed.push_back(state.shortest == kNever ? kNever : kept++);
  uint32_t read = 0;
  uint32_t written = 0;
  for (State& state : states_) {
    for (; read < state.edge_end; ++read) {
      const Edge edge = edges_[read];
      if (renamed[edge.target] != kNever) edges_[written++] = {edge.first, edge.last, renamed[edge.target]};
    }
    state.edge_end = written;
  }
  edges_.resize(written);
  std::erase_if(states_, [](const State& state) { return state.shortest == kNever; });
  edges_.shrink_to_fit();
  states_.shrink_to_fit();
}

}  // namespace aprhost::grammar

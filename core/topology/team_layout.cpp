#include "core/topology/team_layout.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace aprhost::core {
namespace {

// With fewer, the threads that do not divide evenly would crowd the same nodes in every process.
constexpr size_t kLeastThreadsPerNode = 4;
// A node's part of a loop that is smaller stays in its caches, and is not worth a mapping of its own.
constexpr uint64_t kLeastBandBytes = 256 << 10;
// Hardly any core has more. A virtual machine that calls all its processors one core is not believed.
constexpr size_t kMostSmtThreads = 2;

std::pair<unsigned, unsigned> speed_of(const Core& core) { return {core.capacity, core.most_megahertz}; }

}  // namespace

std::vector<Core> useful_cores(std::span<const Core> cores, const ProcessorSet& allowed) {
  std::vector<Core> useful;
  ProcessorSet unknown = allowed;
  for (Core core : cores) {
    if (core.processors.count() > kMostSmtThreads) continue;
    core.processors &= allowed;
    unknown &= ~core.processors;
    if (core.processors.any()) useful.push_back(core);
  }
  if (!useful.empty()) {
    // A loop waits for its last piece. Stealing makes up for a core of half the speed, but hardly for less.
    const Core fastest = std::ranges::max(useful, {}, speed_of);
    std::erase_if(useful, [&](const Core& core) {
      const bool is_little = core.capacity != 0 && 2 * core.capacity < fastest.capacity;
      const bool is_low_power = fastest.has_l3 && !core.has_l3 && speed_of(core) < speed_of(fastest);
      return is_little || is_low_power;
    });
  }
  for (size_t i = 0; i < unknown.size(); ++i) {
    if (unknown[i]) useful.emplace_back().processors.set(i);
  }
  std::ranges::stable_sort(useful, {}, &Core::node);
  return useful;
}

void seat_caller(std::vector<Core>& cores, size_t processor) {
  if (cores.empty()) return;
  auto chosen = std::ranges::max_element(cores, {}, speed_of);
  // Cores of one kind differ by a few percent.
  const auto here = std::ranges::find_if(cores, [&](const Core& core) {
    return processor < core.processors.size() && core.processors[processor] &&
           core.capacity * 10 >= chosen->capacity * 9 &&
           core.most_megahertz * 10 >= chosen->most_megahertz * 9;
  });
  if (here != cores.end()) chosen = here;
  const int node = chosen->node;
  std::rotate(cores.begin(), chosen, cores.end());
  std::stable_partition(cores.begin(), cores.end(), [&](const Core& core) { return core.node == node; });
}

TeamLayout::TeamLayout(std::span<const Core> cores, unsigned size) : seating_(std::array{size}) {
  if (cores.empty() || size == 1) return;
  std::vector<int> nodes;
  std::vector<uint32_t> node_sizes;
  for (size_t seat = 0; seat < size; ++seat) {
    const int node = cores[(2 * seat + 1) * cores.size() / (2 * size)].node;
    if (nodes.empty() || nodes.back() != node) {
      nodes.push_back(node);
      node_sizes.push_back(0);
    }
    ++node_sizes.back();
  }
  const bool is_whole = size == cores.size();
  if (is_whole) {
    for (const Core& core : cores) sets_.push_back(core.processors);
  }
  if (nodes.size() == 1 || std::ranges::min(nodes) == Core::kNoNode) return;
  if (!is_whole) {
    if (size < std::min(cores.size(), kLeastThreadsPerNode * nodes.size())) return;
    sets_.resize(nodes.size());
    for (const Core& core : cores) {
      const auto node = std::ranges::find(nodes, core.node);
      if (node != nodes.end()) sets_[node - nodes.begin()] |= core.processors;
    }
  }
  seating_ = Seating(node_sizes);
  nodes_ = std::move(nodes);
}

std::vector<TeamLayout::Pages> TeamLayout::place(const aprh_placement& placement, size_t page_bytes) const {
  if (nodes_.empty()) return {};
  std::vector<Pages> all;
  const auto add = [&](uint64_t begin, uint64_t end, std::span<const int> nodes) {
    const auto page_of = [&](uint64_t offset) {
      std::byte* address = static_cast<std::byte*>(placement.data) + offset;
      return address - reinterpret_cast<uintptr_t>(address) % page_bytes;
    };
    if (page_of(begin) != page_of(end)) all.push_back({{page_of(begin), page_of(end)}, nodes});
  };
  const uint64_t index_bytes = placement.index_count != 0 ? placement.bytes / placement.index_count : 0;
  if (index_bytes * placement.period < kLeastBandBytes * nodes_.size()) {
    add(0, placement.bytes, nodes_);
    return all;
  }
  const auto offset_of = [&](uint32_t index) {
    const uint32_t before = index - std::min(index, placement.first_index);
    return before < placement.index_count ? before * index_bytes : placement.bytes;
  };
  for (size_t node = 0; node < nodes_.size(); ++node) {
    const IndexRange band = seating_.band(node, placement.period);
    add(offset_of(band.begin), offset_of(band.end), {&nodes_[node], 1});
  }
  return all;
}

}  // namespace aprhost::core

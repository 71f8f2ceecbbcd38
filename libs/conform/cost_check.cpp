#include "libs/conform/cost_check.hpp"

#include <algorithm>
#include <atomic>

#include "libs/conform/backend/footprint.hpp"

namespace aprhost::conform {
namespace {

constexpr uint32_t kFilledPlaces = 128;
constexpr aprh_limits kCostedLimits = {.max_rows = 4,
                                       .max_outputs = 1,
                                       .max_sequences = 1,
                                       .max_positions = 256,
                                       .page_count = kFilledPlaces,
                                       .thread_count = 1,
                                       .window_page_count = kFilledPlaces,
                                       .state_count = kFilledPlaces};

sdk::Tensor watched(const sdk::Tensor& tensor, std::atomic<bool>& was_read) {
  return {tensor.name(),
          tensor.type(),
          tensor.shape(),
          {.read = [tensor, &was_read](uint64_t first, uint64_t count, std::byte* out) {
            was_read = true;
            tensor.read(first, count, out);
          }}};
}

// Only a CPU's memory can be measured from here. The margin is for allocators and sanitizers.
Fault holds_a_full_cache(const Subject& subject, const std::string& backend, const sdk::Graph& graph,
                         const core::MemoryCost& cost) {
  if (std::ranges::any_of(core::list_devices(subject.plugin), &sdk::Device::memory_bytes)) return {};
  const int64_t before = resident_bytes();
  core::Program program(subject.plugins, backend, graph, kCostedLimits);
  try {
    fill_places(program, kFilledPlaces);
  } catch (const sdk::Error& error) {
    throw Refusal{error.what()};
  }
  const int64_t taken = resident_bytes() - before;
  const auto stated = static_cast<int64_t>(cost.fixed_bytes() + cost.cache_bytes(kCostedLimits));
  if (taken <= stated + stated / 2) return {};
  return sdk::concat("with its cache full it takes ", taken, " bytes, but it states ", stated);
}

}  // namespace

void check_cost(const Subject& subject, const std::string& backend, Result& result) {
  std::atomic<bool> was_read = false;
  const sdk::Graph graph =
      graph_with_every_cache(0.125F, [&](const sdk::Tensor& tensor) { return watched(tensor, was_read); });
  try {
    const core::MemoryCost cost = core::memory_cost(subject.plugins, backend, graph, kCostedLimits);
    if (cost.is_estimate) throw Refusal{"it does not state its cost, so the host estimates it"};
    result.expect(unless(!was_read, "it read weights that have no bearing on the cache"));
    result.expect(
        unless(cost.weight_bytes + cost.mapped_bytes != 0, "it says that the weights take no memory"));
    result.expect(unless(cost.free_bytes != 0, "it says that no memory is free"));

    aprh_limits no_places = kCostedLimits;
    no_places.page_count = no_places.window_page_count = no_places.state_count = 0;
    const core::MemoryCost other = core::memory_cost(subject.plugins, backend, graph, no_places);
    result.expect(unless(other.fixed_bytes() == cost.fixed_bytes() && other.place_bytes == cost.place_bytes,
                         "its cost depends on the numbers of places"));
    result.expect(holds_a_full_cache(subject, backend, graph, cost));
  } catch (const sdk::Error& error) {
    if (error.status() != sdk::Status::kCannotLoad) throw;
    throw Refusal{error.what()};
  }
}

}  // namespace aprhost::conform

#include "core/memory_cost.hpp"

#include <algorithm>

#include "aprhost/sdk/cost.hpp"
#include "core/open_backend.hpp"
#include "core/optional_table.hpp"

namespace aprhost::core {
namespace {

aprh_cost stated_cost(const aprh_cost_api& api, const OpenBackend& backend, const sdk::Graph& graph,
                      const aprh_limits& limits) {
  aprh_cost cost = {};
  aprh_cost_sink sink = {&cost, [](void* context, const aprh_cost* theirs) {
                           sdk::unwrap<aprh_cost>(context) = sdk::complete(theirs);
                         }};
  const sdk::AbiGraph abi(graph);
  sdk::call(api.cost, backend.handle.get(), abi.get(), &limits, &sink);
  // The host divides its budget by these.
  for (const uint32_t kind : {APRH_CACHE_PAGE, APRH_CACHE_WINDOW_PAGE, APRH_CACHE_STATE}) {
    if (cost.place_bytes[kind] == 0 && graph.cache_values(sdk::CacheKind{kind}) != 0)
      sdk::fail(sdk::Status::kFailed, "it says that the cache takes no memory");
  }
  return cost;
}

// The interpreter's float32 cache and activations, a padded copy of every weight, and a device of which
// others may have a quarter.
aprh_cost estimated_cost(const OpenBackend& backend, const sdk::Graph& graph, const aprh_limits& limits) {
  aprh_cost cost = sdk::interpreter_cost(graph, limits);
  cost.cache_is_lazy = 0;
  cost.weight_bytes = cost.mapped_bytes + cost.mapped_bytes / 8;
  cost.mapped_bytes = 0;
  const std::vector<sdk::Device> devices = list_devices(backend.plugin);
  const auto device = backend.device.empty() ? devices.begin()
                                             : std::ranges::find(devices, backend.device, &sdk::Device::name);
  if (device != devices.end() && device->memory_bytes != 0) cost.free_bytes = device->memory_bytes / 4 * 3;
  return cost;
}

}  // namespace

uint64_t MemoryCost::cache_bytes(const aprh_limits& limits) const {
  uint64_t bytes = 0;
  for (uint32_t kind = 0; kind < place_bytes.size(); ++kind)
    bytes += place_bytes[kind] * sdk::place_count(limits, sdk::CacheKind{kind});
  return bytes;
}

MemoryCost memory_cost(const Registry& registry, std::string_view name, const sdk::Graph& graph,
                       aprh_limits limits) {
  limits.struct_size = sizeof limits;
  const OpenBackend backend(registry, name);
  return sdk::with_subject(sdk::concat("backend '", name, "'"), [&] {
    const auto* api = static_cast<const aprh_cost_api*>(
        optional_table(backend.plugin, APRH_COST_ID, sizeof(aprh_cost_api)));
    const aprh_cost abi =
        api != nullptr ? stated_cost(*api, backend, graph, limits) : estimated_cost(backend, graph, limits);
    MemoryCost cost = {
        .weight_bytes = abi.weight_bytes,
        .mapped_bytes = abi.mapped_bytes,
        .working_bytes = abi.working_bytes,
        .free_bytes = abi.free_bytes,
        .preferred_rows = static_cast<uint32_t>(std::min<uint64_t>(abi.preferred_rows, UINT32_MAX)),
        .cache_is_lazy = abi.cache_is_lazy != 0,
        .is_estimate = api == nullptr};
    for (size_t kind = 0; kind < cost.place_bytes.size(); ++kind) {
      cost.place_bytes[kind] = abi.place_bytes[kind];
      if (abi.max_places[kind] != 0)
        cost.max_places[kind] = std::min<uint64_t>(abi.max_places[kind], UINT32_MAX);
    }
    return cost;
  });
}

}  // namespace aprhost::core

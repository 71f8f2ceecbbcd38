#include "plugins/backends/vulkan/attention_kernels.hpp"

#include <bit>

namespace aprhost::vulkan {
namespace {

using sdk::kPageTokens;

constexpr uint32_t kMostHeadSize = 1024;
constexpr uint32_t kReproducibleSplitPages = 4;
constexpr uint32_t kFloatTileQueries = 16;
// Larger heads do not fit an invocation's registers.
constexpr uint32_t kMostHalvesHeadSize = 256;
constexpr uint32_t kMostHalvesQueries = 128;

uint32_t group_heads(const sdk::Node& node, const Cache::Layer& layer) {
  return node.width / node.head_size / layer.head_count;
}

// The constants of shaders/attend.comp.
struct FloatAttention {
  const Cache::Layer& layer;
  uint32_t queries;
  uint32_t parts;
  bool stores;

  uint32_t threads() const { return parts * kPageTokens; }
  uint32_t words() const { return layer.padded_head() / layer.elements_per_word(); }
  uint32_t vectors() const {
    return queries / 4 * std::max(layer.padded_head() + threads(), parts * layer.padded_head());
  }
  bool fits(const VkPhysicalDeviceLimits& limits) const {
    return (vectors() + threads() + 2) * 16 + (stores ? words() * 8 : 0) <=
               limits.maxComputeSharedMemorySize &&
           threads() <= std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]);
  }
};

AttentionKernel float_attention(const sdk::Node& node, FloatAttention shape, Workshop& workshop) {
  while (!shape.fits(workshop.adapter.properties.limits))
    (shape.parts > 1 ? shape.parts : shape.queries) /= 2;
  const Cache::Layer& layer = shape.layer;
  const uint32_t vector_loads = shape.queries == kFloatTileQueries ? 2 : 4;
  const uint32_t key_loads = std::min<uint32_t>(divide_up(shape.words() / 4, shape.parts), vector_loads);
  const uint32_t value_loads = std::bit_floor(std::clamp<uint32_t>(
      4 * vector_loads / divide_up(shape.words(), kPageTokens), 1, kPageTokens / shape.parts));
  return {workshop.pipelines.request(
              Shader::kAttend, {workshop.cache.bank_count(), layer.padded_head(), layer.elements_per_word(),
                                group_heads(node, layer), shape.queries, shape.threads(), shape.threads(),
                                key_loads, value_loads, shape.vectors(), shape.stores}),
          shape.queries, workshop.limits.reproducible ? kReproducibleSplitPages : 1, 8 / shape.parts, false};
}

AttentionKernel row_attention(const sdk::Node& node, bool stores, Workshop& workshop) {
  const Cache::Layer& layer = workshop.cache.layer(node);
  return float_attention(node, {layer, 4, 4, stores}, workshop);
}

// None if shaders/attend_halves.comp cannot take the node.
std::optional<AttentionKernel> halves_attention(const sdk::Node& node, Workshop& workshop) {
  const Cache::Layer& layer = workshop.cache.layer(node);
  const std::optional<MatrixShape>& shape = workshop.adapter.matrices;
  if (!shape || layer.elements_per_word() != 2 || layer.head_size > kMostHalvesHeadSize) return std::nullopt;
  const uint32_t band = std::min(shape->subgroup_size, 16U);
  const uint32_t pitch = round_up(layer.head_size, 16) / 8 + 1;
  const bool is_software = workshop.adapter.listing.kind == APRH_DEVICE_SOFTWARE;
  // The best first. On NVIDIA's GPUs the limit of a workgroup's shared memory is that of a multiprocessor
  // too.
  struct Tile {
    uint32_t queries, keys, resident;
  };
  for (const auto [queries, keys, resident] : {Tile{64, 32, 2}, {kMostHalvesQueries, 32, 1}, {64, 16, 1}}) {
    const uint32_t vectors = std::max(queries * pitch, 2 * keys * pitch + queries * (keys / 4 + 1));
    const uint32_t threads = queries / band * shape->subgroup_size;
    if (resident * (vectors + keys / 2 + 1) * 16 >
            workshop.adapter.properties.limits.maxComputeSharedMemorySize ||
        threads > 256 || (is_software && keys > 16)) {
      continue;
    }
    const Pipeline* pipeline = workshop.pipelines.request(
        Shader::kAttendHalves,
        {workshop.cache.bank_count(), layer.padded_head(), 2, group_heads(node, layer), queries, shape->m,
         shape->n, shape->k, shape->subgroup_size, is_software, threads, threads, band, keys, vectors});
    return AttentionKernel{pipeline, queries, 4, resident, true};
  }
  return std::nullopt;
}

}  // namespace

uint32_t attention_tile_rows(const aprh_limits& limits, const Adapter& adapter) {
  if (limits.reproducible || limits.max_rows <= kMostUntiledRows) return 0;
  return adapter.matrices ? kMostHalvesQueries : kFloatTileQueries;
}

bool can_store_in_attention(const sdk::Node& node, const Workshop& workshop) {
  return !workshop.limits.reproducible &&
         FloatAttention{workshop.cache.layer(node), 4, 1, true}.fits(workshop.adapter.properties.limits);
}

AttentionKernels::AttentionKernels(const sdk::Node& node, bool may_store, Workshop& workshop) {
  const uint32_t shared_vectors = workshop.adapter.properties.limits.maxComputeSharedMemorySize / 16;
  require_size(node, "head size", node.head_size,
               std::min<uint64_t>(kMostHeadSize, (shared_vectors - 2 * kPageTokens - 2) / 8 * 8));
  for_rows = row_attention(node, false, workshop);
  if (may_store) storing = row_attention(node, true, workshop);
  if (workshop.tile_rows == 0) return;
  for_tiles = halves_attention(node, workshop);
  if (!for_tiles)
    for_tiles = float_attention(node, {workshop.cache.layer(node), kFloatTileQueries, 1, false}, workshop);
}

}  // namespace aprhost::vulkan

#include "plugins/backends/vulkan/attention_kernels.hpp"

#include <bit>
#include <optional>

#include "plugins/backends/shared/tuning.hpp"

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
  uint32_t tile_rows = 1;

  uint32_t threads() const { return parts * kPageTokens; }
  uint32_t words() const { return layer.padded_head() / layer.elements_per_word(); }
  uint32_t vectors() const {
    return queries * std::max(layer.padded_head() + threads(), parts * layer.padded_head()) / 4;
  }
  bool fits(const VkPhysicalDeviceLimits& limits) const {
    return (vectors() + threads() + 2) * 16 + (stores ? words() * 8 : 0) <=
               limits.maxComputeSharedMemorySize &&
           threads() <= std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]);
  }
};

AttentionKernel float_attention(const Stage& attend, const Stage* store, FloatAttention shape,
                                Workshop& workshop) {
  while (!shape.fits(workshop.adapter.properties.limits))
    (shape.parts > 1 ? shape.parts : shape.queries) /= 2;
  const Cache::Layer& layer = shape.layer;
  const uint32_t vector_loads = shape.queries == kFloatTileQueries ? 2 : 4;
  const uint32_t key_loads = std::min<uint32_t>(divide_up(shape.words() / 4, shape.parts), vector_loads);
  const uint32_t value_loads = std::bit_floor(std::clamp<uint32_t>(
      4 * vector_loads / divide_up(shape.words(), kPageTokens), 1, kPageTokens / shape.parts));
  std::vector<uint32_t> constants = head_constants(&attend, store, shape.tile_rows, workshop);
  constants.insert(constants.end(), {group_heads(*attend.node, layer), shape.queries, shape.threads(),
                                     shape.threads(), key_loads, value_loads, shape.vectors(), shape.stores});
  // Joining splits takes as long as two pages of a single head, or one of four.
  const uint32_t split_pages = shape.queries == 1 ? 2 : 1;
  return {workshop.pipelines.request(Shader::kAttend, constants), shape.queries,
          workshop.limits.reproducible ? kReproducibleSplitPages : split_pages, 8 / shape.parts, false};
}

// None if shaders/attend_halves.comp cannot take the node.
std::optional<AttentionKernel> halves_attention(const Stage& attend, Workshop& workshop) {
  const sdk::Node& node = *attend.node;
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
    std::vector<uint32_t> constants = head_constants(&attend, nullptr, workshop.tile_rows, workshop);
    constants.insert(constants.end(),
                     {group_heads(node, layer), queries, shape->m, shape->n, shape->k, shape->subgroup_size,
                      is_software, threads, threads, band, keys, vectors});
    return AttentionKernel{workshop.pipelines.request(Shader::kAttendHalves, constants), queries, 4, resident,
                           true};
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

std::vector<uint32_t> head_constants(const Stage* attend, const Stage* store, uint32_t tile_rows,
                                     const Workshop& workshop) {
  const Stage& either = attend != nullptr ? *attend : *store;
  const Cache::Layer& layer = workshop.cache.layer(*either.node);
  const bool traits[] = {layer.elements_per_word() == 1,
                         either.inputs[1] != kNoValue,
                         attend != nullptr && attend->node->cap != 0,
                         attend != nullptr && attend->head_norms[0] != nullptr,
                         store != nullptr && store->head_norms[0] != nullptr,
                         store != nullptr && store->head_norms[1] != nullptr};
  uint32_t bits = tile_rows << 8;
  for (size_t i = 0; i < std::size(traits); ++i) bits |= uint32_t{traits[i]} << i;
  return {workshop.cache.bank_count(), layer.head_size, bits};
}

RowKernels row_kernels(const Stage& attend, const Stage* store, Workshop& workshop) {
  const sdk::Node& node = *attend.node;
  const uint32_t shared_vectors = workshop.adapter.properties.limits.maxComputeSharedMemorySize / 16;
  require_size(node, "head size", node.head_size,
               std::min<uint64_t>(kMostHeadSize, (shared_vectors - 2 * kPageTokens - 2) / 8 * 8));
  const Cache::Layer& layer = workshop.cache.layer(node);
  const uint32_t single_parts = backends::tuned("vulkan.head_parts", {4, 8, 2});
  const auto kernel = [&](uint32_t queries) {
    return float_attention(
        attend, store,
        {layer, queries, queries == 1 && !workshop.limits.reproducible ? single_parts : 4, store != nullptr},
        workshop);
  };
  const AttentionKernel grouped = kernel(group_heads(node, layer) == 1 ? 1 : 4);
  return {workshop.limits.reproducible ? grouped : kernel(1), grouped};
}

AttentionKernel tile_kernel(const Stage& attend, Workshop& workshop) {
  if (const std::optional<AttentionKernel> kernel = halves_attention(attend, workshop)) return *kernel;
  return float_attention(
      attend, nullptr, {workshop.cache.layer(*attend.node), kFloatTileQueries, 1, false, workshop.tile_rows},
      workshop);
}

}  // namespace aprhost::vulkan

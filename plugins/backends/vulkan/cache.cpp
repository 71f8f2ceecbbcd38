#include "plugins/backends/vulkan/cache.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "aprhost/sdk/half.hpp"
#include "aprhost/sdk/precision.hpp"
#include "plugins/backends/vulkan/batch.hpp"

namespace aprhost::vulkan {
namespace {

using sdk::CacheKind;
using sdk::kPageTokens;

// Where one key or value lies in a layer's page, in bytes.
struct Vector {
  uint64_t start;
  uint64_t run_pitch;  // From one run of 16 bytes to the next.
  uint64_t scale;
  uint64_t element_bytes;

  bool is_f32() const { return element_bytes == sizeof(float); }
  uint64_t element(uint32_t i) const {
    return start + i * element_bytes / 16 * run_pitch + i * element_bytes % 16;
  }
};

// Visits a page's vectors in the neutral order.
template <class Visit>
void each_vector(const Cache::Layer& layer, uint32_t token_count, Visit visit) {
  const uint64_t vector_bytes = uint64_t{layer.padded_head()} * layer.element_bytes;
  for (const bool is_value : {false, true}) {
    for (uint64_t slot = 0; slot < token_count; ++slot) {
      for (uint64_t head = 0; head < layer.head_count; ++head) {
        const uint64_t start = head * layer.head_bytes();
        const uint64_t scale =
            start + 2 * kPageTokens * vector_bytes + (is_value * kPageTokens + slot) * sizeof(float);
        visit(is_value ? Vector{start + (kPageTokens + slot) * vector_bytes, 16, scale, layer.element_bytes}
                       : Vector{start + slot * 16, kPageTokens * 16, scale, layer.element_bytes});
      }
    }
  }
}

// The twin of shaders/store.comp.
void encode(std::span<const float> values, const Vector& vector, std::byte* page) {
  uint32_t exponent = 27;
  for (const float value : values) exponent = std::max(exponent, std::bit_cast<uint32_t>(value) >> 23 & 255);
  const bool is_finite = exponent < 255;
  float scale = vector.is_f32() ? 1 : std::bit_cast<float>((exponent - 14) << 23);
  if (!is_finite) scale = std::numeric_limits<float>::quiet_NaN();
  std::memcpy(page + vector.scale, &scale, sizeof scale);
  for (uint32_t i = 0; i < values.size(); ++i) {
    const float value = is_finite ? values[i] / scale : 0;
    if (vector.is_f32()) {
      std::memcpy(page + vector.element(i), &value, sizeof value);
    } else {
      const uint16_t half = sdk::float_to_f16(value);
      std::memcpy(page + vector.element(i), &half, sizeof half);
    }
  }
}

void decode(const std::byte* page, const Vector& vector, std::span<float> values) {
  float scale;
  std::memcpy(&scale, page + vector.scale, sizeof scale);
  for (uint32_t i = 0; i < values.size(); ++i) {
    if (vector.is_f32()) {
      std::memcpy(&values[i], page + vector.element(i), sizeof(float));
    } else {
      uint16_t half;
      std::memcpy(&half, page + vector.element(i), sizeof half);
      values[i] = sdk::f16_to_float(half);
    }
    values[i] *= scale;
  }
}

// That one binding can cover.
uint64_t most_bank_places(const Cache::Layer& layer, const Adapter& adapter) {
  return std::max<uint64_t>(adapter.range_bytes / layer.place_bytes, 1);
}

}  // namespace

Cache::Cache(const sdk::Graph& graph, const aprh_limits& limits, const Adapter& adapter, Arena& arena)
    : graph_(graph) {
  for (const sdk::Node& node : graph.nodes) {
    const std::optional<CacheKind> kind = graph.cache_kind(node);
    if (!kind) continue;
    Layer& layer = layers_.emplace_back(Layer{&node, *kind});
    uint32_t place_count = std::max(sdk::place_count(limits, *kind), 1U);
    if (kind == CacheKind::kState) {
      layer.place_bytes = graph.cache_values(node) * sizeof(float);
      place_count += kSpareStates;
    } else {
      layer.head_size = node.head_size;
      layer.head_count = graph.input_width(node, 1) / node.head_size;
      layer.element_bytes = sdk::needs_f32_cache(graph, node) ? sizeof(float) : sizeof(uint16_t);
      layer.place_bytes = layer.head_count * layer.head_bytes();
    }
    reserve(layer, place_count, adapter, arena);
  }
}

void Cache::reserve(Layer& layer, uint32_t place_count, const Adapter& adapter, Arena& arena) {
  layer.bank_places = std::min<uint64_t>(most_bank_places(layer, adapter), place_count);
  if (const uint64_t most = uint64_t{adapter.bank_limit} * layer.bank_places; place_count > most) {
    const bool is_state = layer.kind == CacheKind::kState;
    const uint64_t unit = is_state ? 1 : kPageTokens;
    sdk::fail(sdk::Status::kBackendUnavailable, "the cache is to hold ", place_count * unit,
              is_state ? " states" : " positions", ", but a shader on this device can reach only ",
              most * unit);
  }
  for (uint64_t first = 0; first < place_count; first += layer.bank_places) {
    const uint64_t places = std::min<uint64_t>(place_count - first, layer.bank_places);
    layer.banks.push_back(arena.reserve(places * layer.place_bytes, "the cache"));
  }
  bank_count_ = std::max<uint32_t>(bank_count_, layer.banks.size());
  bytes_ += place_count * layer.place_bytes;
}

void Cache::describe(const Adapter& adapter, aprh_cost& cost) const {
  for (const Layer& layer : layers_) {
    const auto kind = static_cast<size_t>(layer.kind);
    cost.place_bytes[kind] += round_up(layer.place_bytes, kAlignment);  // At worst, each place is a bank.
    const uint64_t most = adapter.bank_limit * most_bank_places(layer, adapter) -
                          (layer.kind == CacheKind::kState ? kSpareStates : 0);
    if (cost.max_places[kind] == 0 || most < cost.max_places[kind]) cost.max_places[kind] = most;
  }
}

const Cache::Layer& Cache::layer(const sdk::Node& node) const {
  const sdk::Node* owner = node.op == sdk::Op::kAttention ? &graph_.nodes[graph_.cache_owner(node)] : &node;
  return *std::ranges::lower_bound(layers_, owner, {}, &Layer::node);
}

void Cache::bind(const Layer& layer, bool is_written, std::vector<Binding>& bindings) const {
  for (uint32_t bank = 0; bank < bank_count_; ++bank) {
    bindings.push_back(
        {kPlainBindings + bank, layer.banks[std::min<size_t>(bank, layer.banks.size() - 1)], is_written});
  }
}

uint64_t Cache::place_bytes(CacheKind kind) const {
  uint64_t bytes = 0;
  for (const Layer& layer : layers_) bytes += layer.kind == kind ? layer.place_bytes : 0;
  return bytes;
}

uint64_t Cache::page_bytes() const {
  return std::max(place_bytes(CacheKind::kPage), place_bytes(CacheKind::kWindowPage));
}

std::vector<Region> Cache::regions_of(CacheKind kind, uint32_t place) const {
  std::vector<Region> regions;
  for (const Layer& layer : layers_) {
    if (layer.kind == kind) regions.push_back(layer.place(place));
  }
  return regions;
}

void Cache::read(Transfer& transfer, CacheKind kind, uint32_t place, uint32_t token_count, float* out) const {
  if (kind == CacheKind::kState) {
    for (const Region& region : regions_of(kind, place)) {
      transfer.download(region, out);
      out += region.bytes / sizeof(float);
    }
    return;
  }
  const std::byte* stored = transfer.read(regions_of(kind, place));
  for (const Layer& layer : layers_) {
    if (layer.kind != kind) continue;
    each_vector(layer, token_count, [&](const Vector& vector) {
      decode(stored, vector, {out, layer.head_size});
      out += layer.head_size;
    });
    stored += layer.place_bytes;
  }
}

void Cache::write(Transfer& transfer, CacheKind kind, uint32_t place, uint32_t token_count,
                  const float* in) const {
  if (kind == CacheKind::kState) {
    for (const Region& region : regions_of(kind, place)) {
      transfer.upload(region, in);
      in += region.bytes / sizeof(float);
    }
    return transfer.finish();
  }
  // The positions after these keep what they hold.
  std::vector<std::byte> bytes(place_bytes(kind));
  if (token_count < kPageTokens)
    std::copy_n(transfer.read(regions_of(kind, place)), bytes.size(), bytes.data());
  std::byte* stored = bytes.data();
  for (const Layer& layer : layers_) {
    if (layer.kind != kind) continue;
    each_vector(layer, token_count, [&](const Vector& vector) {
      encode({in, layer.head_size}, vector, stored);
      in += layer.head_size;
    });
    transfer.upload(layer.place(place), stored);
    stored += layer.place_bytes;
  }
  transfer.finish();
}

}  // namespace aprhost::vulkan

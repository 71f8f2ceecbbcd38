#include "plugins/backends/vulkan/cache.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "aprhost/sdk/half.hpp"

namespace aprhost::vulkan {
namespace {

using sdk::kPageTokens;

// Where one key or value lies in a layer's page, in bytes.
struct Vector {
  uint64_t start;
  uint64_t eighth_pitch;  // From one run of 8 elements to the next.
  uint64_t scale;

  uint64_t element(uint32_t i) const { return start + i / 8 * eighth_pitch + i % 8 * sizeof(uint16_t); }
};

// Visits a page's vectors in the neutral order.
template <class Visit>
void each_vector(const Cache::Layer& layer, uint32_t token_count, Visit visit) {
  const uint64_t vector_bytes = layer.padded_head() * sizeof(uint16_t);
  for (const bool is_value : {false, true}) {
    for (uint64_t slot = 0; slot < token_count; ++slot) {
      for (uint64_t head = 0; head < layer.head_count; ++head) {
        const uint64_t start = head * layer.head_bytes();
        const uint64_t scale =
            start + 2 * kPageTokens * vector_bytes + (is_value * kPageTokens + slot) * sizeof(float);
        visit(is_value ? Vector{start + (kPageTokens + slot) * vector_bytes, 16, scale}
                       : Vector{start + slot * 16, kPageTokens * 16, scale});
      }
    }
  }
}

// The twin of shaders/store.comp.
void encode(std::span<const float> values, const Vector& vector, std::byte* page) {
  uint32_t exponent = 27;
  for (const float value : values) exponent = std::max(exponent, std::bit_cast<uint32_t>(value) >> 23 & 255);
  const bool is_finite = exponent < 255;
  const float scale =
      is_finite ? std::bit_cast<float>((exponent - 14) << 23) : std::numeric_limits<float>::quiet_NaN();
  std::memcpy(page + vector.scale, &scale, sizeof scale);
  for (uint32_t i = 0; i < values.size(); ++i) {
    const uint16_t half = is_finite ? sdk::float_to_f16(values[i] / scale) : 0;
    std::memcpy(page + vector.element(i), &half, sizeof half);
  }
}

void decode(const std::byte* page, const Vector& vector, std::span<float> values) {
  float scale;
  std::memcpy(&scale, page + vector.scale, sizeof scale);
  for (uint32_t i = 0; i < values.size(); ++i) {
    uint16_t half;
    std::memcpy(&half, page + vector.element(i), sizeof half);
    values[i] = sdk::f16_to_float(half) * scale;
  }
}

}  // namespace

Cache::Cache(const sdk::Graph& graph, uint32_t page_count, const Adapter& adapter, Arena& arena)
    : bank_pages_(std::max(page_count, 1U)) {
  for (const sdk::Node& node : graph.nodes) {
    if (node.op != sdk::Op::kAttention) continue;
    layers_.push_back({&node, node.head_size, graph.input_width(node, 1) / node.head_size});
    page_bytes_ += layers_.back().page_bytes();
    bank_pages_ = std::clamp<uint64_t>(adapter.range_bytes / layers_.back().page_bytes(), 1, bank_pages_);
  }
  bank_count_ = divide_up(std::max(page_count, 1U), bank_pages_);
  if (bank_count_ > adapter.bank_limit) {
    sdk::fail(sdk::Status::kBackendUnavailable, "the cache is to hold ", uint64_t{page_count} * kPageTokens,
              " positions, but a shader on this device can reach only ",
              uint64_t{adapter.bank_limit} * bank_pages_ * kPageTokens);
  }
  for (Layer& layer : layers_) {
    for (uint32_t bank = 0; bank < bank_count_; ++bank) {
      const uint32_t pages = std::clamp(page_count - bank * bank_pages_, 1U, bank_pages_);
      layer.banks.push_back(arena.reserve(pages * layer.page_bytes(), "the cache"));
    }
  }
}

const Cache::Layer& Cache::layer(const sdk::Node* node) const {
  return *std::ranges::lower_bound(layers_, node, {}, &Layer::node);
}

std::vector<Region> Cache::regions_of(uint32_t page) const {
  std::vector<Region> regions;
  regions.reserve(layers_.size());
  for (const Layer& layer : layers_) {
    regions.push_back(
        layer.banks[page / bank_pages_].part(page % bank_pages_ * layer.page_bytes(), layer.page_bytes()));
  }
  return regions;
}

void Cache::read_page(Transfer& transfer, uint32_t page, uint32_t token_count, float* out) const {
  const std::byte* stored = transfer.read(regions_of(page));
  for (const Layer& layer : layers_) {
    each_vector(layer, token_count, [&](const Vector& vector) {
      decode(stored, vector, {out, layer.head_size});
      out += layer.head_size;
    });
    stored += layer.page_bytes();
  }
}

void Cache::write_page(Transfer& transfer, uint32_t page, uint32_t token_count, const float* in) const {
  const std::vector<Region> regions = regions_of(page);
  // The positions after these keep what they hold.
  std::vector<std::byte> bytes(page_bytes_);
  if (token_count < kPageTokens) std::copy_n(transfer.read(regions), page_bytes_, bytes.data());
  std::byte* stored = bytes.data();
  for (size_t i = 0; i < layers_.size(); ++i) {
    each_vector(layers_[i], token_count, [&](const Vector& vector) {
      encode({in, layers_[i].head_size}, vector, stored);
      in += layers_[i].head_size;
    });
    std::copy_n(stored, regions[i].bytes, transfer.write(regions[i]));
    stored += regions[i].bytes;
  }
  transfer.finish();
}

}  // namespace aprhost::vulkan

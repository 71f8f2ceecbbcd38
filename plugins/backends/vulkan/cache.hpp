// The keys and values of attention, and the recurrent states. A state lies in its neutral layout. One head's
// share of a page is, with the head padded to a multiple of 8:
//
//   keys     f16[head / 8][64 positions][8]
//   values   f16[64 positions][head]
//   scales   f32[keys, values][64 positions]
//
// A scale is the power of two that brings the largest element of its vector to [2^14, 2^15), so no magnitude
// overflows. A vector that is not finite has zeros and the scale NaN. Where f16 has too few bits, the keys
// are f32[head / 4][64 positions][4], the values are f32 too, and the scales are one. A node's places are
// spread over *banks*, each small enough to bind.
#pragma once

#include "aprhost/abi/draft/cost.h"
#include "plugins/backends/vulkan/transfer.hpp"

namespace aprhost::vulkan {

class Cache {
 public:
  // Of a node that has a cache of its own.
  struct Layer {
    const sdk::Node* node;
    sdk::CacheKind kind;
    uint32_t head_size = 0;
    uint32_t head_count = 0;     // Of keys.
    uint32_t element_bytes = 0;  // Of a key or a value.
    uint64_t place_bytes = 0;
    uint32_t bank_places = 0;
    std::vector<Region> banks;

    uint32_t padded_head() const { return round_up(head_size, 8); }
    uint32_t elements_per_word() const { return sizeof(uint32_t) / element_bytes; }
    uint64_t head_bytes() const {
      return sdk::kPageTokens * (uint64_t{2} * element_bytes * padded_head() + 2 * sizeof(float));
    }
    Region place(uint32_t index) const {
      return banks[index / bank_places].part(index % bank_places * place_bytes, place_bytes);
    }
  };

  // Borrows the graph.
  Cache(const sdk::Graph& graph, const aprh_limits& limits, const Adapter& adapter, Arena& arena);

  // The one that the node reads.
  const Layer& layer(const sdk::Node& node) const;
  uint32_t bank_count() const { return bank_count_; }  // The most that a layer has.
  // Adds as many banks as a shader declares.
  void bind(const Layer& layer, bool is_written, std::vector<Binding>& bindings) const;
  uint64_t bytes() const { return bytes_; }
  // Fills in the bytes of a place of each kind, and the most places.
  void describe(const Adapter& adapter, aprh_cost& cost) const;
  // Of all layers of one kind, for the kind where that is more.
  uint64_t page_bytes() const;

  // In the neutral layout of aprhost/abi/backend.h. `transfer` must hold page_bytes().
  void read(Transfer& transfer, sdk::CacheKind kind, uint32_t place, uint32_t token_count, float* out) const;
  void write(Transfer& transfer, sdk::CacheKind kind, uint32_t place, uint32_t token_count,
             const float* in) const;

 private:
  void reserve(Layer& layer, uint32_t place_count, const Adapter& adapter, Arena& arena);
  uint64_t place_bytes(sdk::CacheKind kind) const;
  std::vector<Region> regions_of(sdk::CacheKind kind, uint32_t place) const;

  const sdk::Graph& graph_;
  std::vector<Layer> layers_;
  uint32_t bank_count_ = 1;
  uint64_t bytes_ = 0;
};

}  // namespace aprhost::vulkan

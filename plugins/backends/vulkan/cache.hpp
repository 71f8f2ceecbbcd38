// The keys and values of every attention node. One head's share of a page is, with the head padded to a
// multiple of 8:
//
//   keys     f16[head / 8][64 positions][8]
//   values   f16[64 positions][head]
//   scales   f32[keys, values][64 positions]
//
// A scale is the power of two that brings the largest element of its vector to [2^14, 2^15), so no magnitude
// overflows. A vector that is not finite has zeros and the scale NaN. A node's pages are spread over *banks*,
// each small enough to bind.
#pragma once

#include "plugins/backends/vulkan/transfer.hpp"

namespace aprhost::vulkan {

class Cache {
 public:
  struct Layer {
    const sdk::Node* node;
    uint32_t head_size;
    uint32_t head_count;  // Of keys.
    std::vector<Region> banks;

    uint32_t padded_head() const { return round_up(head_size, 8); }
    uint64_t head_bytes() const {
      return sdk::kPageTokens * (2 * sizeof(uint16_t) * padded_head() + 2 * sizeof(float));
    }
    uint64_t page_bytes() const { return head_count * head_bytes(); }
  };

  // Borrows the graph.
  Cache(const sdk::Graph& graph, uint32_t page_count, const Adapter& adapter, Arena& arena);

  const Layer& layer(const sdk::Node* node) const;
  uint32_t bank_pages() const { return bank_pages_; }
  uint32_t bank_count() const { return bank_count_; }
  uint64_t page_bytes() const { return page_bytes_; }  // Of all layers.

  // In the neutral layout of aprhost/abi/backend.h. `transfer` must hold page_bytes().
  void read_page(Transfer& transfer, uint32_t page, uint32_t token_count, float* out) const;
  void write_page(Transfer& transfer, uint32_t page, uint32_t token_count, const float* in) const;

 private:
  std::vector<Region> regions_of(uint32_t page) const;

  std::vector<Layer> layers_;
  uint32_t bank_pages_;
  uint32_t bank_count_ = 1;
  uint64_t page_bytes_ = 0;
};

}  // namespace aprhost::vulkan

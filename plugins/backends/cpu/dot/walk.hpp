// The order in which a product with many rows takes its weights.
#pragma once

#include "plugins/backends/cpu/generic/vectors.hpp"

namespace aprhost::cpu::dot {

// A *piece* is as many blocks of kPanels panels as fit in the first cache when they are decoded. A *span* is
// as much of the depth as keeps the activations in the second. Each span is done for all panels before the
// next.
template <class V, size_t kPanels>
class Walk {
 public:
  Walk(const Product& product, size_t piece_blocks, size_t span_blocks)
      : product_(&product), piece_blocks_(piece_blocks), span_blocks_(span_blocks) {
    start_span(0);
  }

  bool is_done() const { return panel_ == product_->panel_count; }
  size_t panel() const { return panel_; }
  // From the piece's first panel to its second. Zero if there is none: then the first is done twice.
  size_t panel_step() const { return kPanels > 1 && panel_ + 1 != product_->panel_count ? 1 : 0; }
  size_t block() const { return block_; }
  size_t block_count() const { return block_count_; }
  bool starts_span() const { return block_ == span_begin_; }
  bool ends_span() const { return block_ + block_count_ == span_end_; }
  bool is_first_span() const { return span_begin_ == 0; }

  // Once it is done, this is what follows the product's panels.
  const std::byte* packed(size_t block_bytes) const {
    return product_->panels + panel_ * product_->panel_bytes + (is_done() ? 0 : block_ * block_bytes);
  }

  void advance() {
    if (is_done()) return;
    if (!ends_span()) return start_piece(block_ + block_count_);
    panel_ = generic::least<V>(panel_ + kPanels, product_->panel_count);
    if (is_done() && span_end_ != product_->block_count) {
      start_span(span_end_);
    } else {
      start_piece(span_begin_);
    }
  }

 private:
  void start_span(size_t block) {
    span_begin_ = block;
    span_end_ = block + generic::even_part<V>(product_->block_count - block, span_blocks_);
    panel_ = 0;
    start_piece(block);
  }

  void start_piece(size_t block) {
    block_ = block;
    block_count_ = generic::even_part<V>(span_end_ - block, piece_blocks_);
  }

  const Product* product_;
  size_t piece_blocks_;
  size_t span_blocks_;
  size_t span_begin_;
  size_t span_end_;
  size_t panel_;
  size_t block_;
  size_t block_count_;
};

// Prefetches `kBytes` at the same place in each of kPanels panels. The addresses need not be valid.
template <class V, size_t kPanels, size_t kBytes, int kLocality = 3>
[[gnu::always_inline]] inline void fetch(uintptr_t address, size_t panel_step) {
#pragma GCC unroll 4
  for (size_t panel = 0; panel < kPanels; ++panel) {
#pragma GCC unroll 16
    for (size_t i = 0; i < kBytes; i += kLineBytes)
      __builtin_prefetch(reinterpret_cast<const void*>(address + panel * panel_step + i), 0, kLocality);
  }
}

template <Form kForm>
constexpr size_t kBytesPerSlice = kLayouts[kForm].block_bytes* kSliceValues / kLayouts[kForm].block_values;

}  // namespace aprhost::cpu::dot

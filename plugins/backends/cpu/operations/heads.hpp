// What happens to a head on its way into attention: its norm, RoPE, and for keys and values the cache.
#pragma once

#include "plugins/backends/cpu/operations/layer_cache.hpp"

namespace aprhost::cpu {

// A head is too small a part of its row for the processor to see what comes next.
inline void prefetch_head(const Buffer& buffer, size_t row, size_t column, size_t size) {
  prefetch(buffer.row(row) + column, size * sizeof(float));
}

// The queries, keys or values of a stage.
struct Heads {
  // Normalized, turned, and times `gain`. `spare` has room for a head.
  void read(const Context& context, size_t row, size_t head, float gain, float* spare, float* out) const;

  ValueId value;
  ValueId angles;
  const sdk::Node* norm;
  size_t size;
};

// Writes the keys and values of a kStore stage to the cache.
class HeadStore {
 public:
  HeadStore(const Stage& stage, Context& context);

  const LayerCache& cache() const { return cache_; }
  size_t scratch_bytes() const { return cache_.padded_size * sizeof(float) + cache_.scratch_bytes(); }
  void store(size_t row, size_t head, bool is_value, float* scratch) const;

 private:
  const Context& context_;
  LayerCache cache_;
  Heads keys_;
  Heads values_;
};

}  // namespace aprhost::cpu

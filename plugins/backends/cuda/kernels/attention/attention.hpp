// The kernels of attention, and of what is done to each head before it.
#pragma once

#include "plugins/backends/cuda/kernels/kernels.hpp"

namespace aprhost::cuda {

constexpr uint32_t kMaxHeadSize = 1024;
constexpr uint32_t kMaxHalfHeadSize = 256;  // In a cache of f16.

// Adjacent rows of one sequence.
struct Span {
  uint32_t first_row;
  uint32_t row_count;
  uint32_t position;   // Of its first row.
  uint32_t first_new;  // The first position of its sequence that this step writes.
  uint32_t tables[2];  // As in Row.
};

// A value whose heads are to be normalised and turned. Null pointers are skipped.
struct HeadSource {
  const float* values;
  uint32_t width;
  uint32_t size;
  const float* norm_scale;
  float epsilon;
  const float* angles;
  uint32_t pair_count;
};

struct Heads {
  HeadSource source;
  Finish finish;  // Only from `multiplier` on.
};

struct HeadsOfValues {
  Heads values[3];
  uint32_t count;
  const Row* rows;
};

void prepare_heads(Queue& queue, const HeadsOfValues& heads, uint32_t row_count);

// What a part of its context counts for a query.
struct alignas(8) Weight {
  float peak;   // Of the scores.
  float total;  // Of the shares, which are exp(score - peak).
};

// One chunk of a query's result from a part of its context: the values, each times its share.
struct alignas(16) Partial {
  float mixes[kChunkValues];
  Weight weight;
};

struct Attention {
  // The queries, and the keys and values that are not yet in the cache, if any. Only single rows with an f16
  // cache can have those, or queries with a norm or angles, and only if each is alone in its sequence.
  HeadSource sources[3];
  float* out;
  Cache keys;
  Cache values;
  uint32_t heads_per_key;
  float scale;
  uint32_t window;
  float cap;

  const Span* spans;
  uint32_t span_count;
  uint32_t longest_span;
  const uint32_t* tables;

  // Up to this many blocks share a query's context, as its length suggests. They meet in
  // partials[span][row][head][chunk][split], and count themselves in arrivals[span][row][head][chunk].
  uint32_t split_count;
  Partial* partials;
  uint32_t* arrivals;

  constexpr uint32_t head_count() const { return keys.head_count * heads_per_key; }
  constexpr uint32_t chunk_count() const { return parts(keys.head_size, kChunkValues); }
};

// What decides how a launch is cut into blocks.
struct AttentionLimits {
  uint32_t depth;          // No row sees more positions.
  uint32_t partial_count;  // That there is room for.
  // If set, a row is split in a way that only its position decides, into no more than kReproducibleSplits.
  bool is_reproducible;
  bool has_tf32;
  uint32_t shallow_depth;  // Up to it, prompts take small blocks.
};

constexpr uint32_t kReproducibleSplits = 8;
constexpr uint32_t kMostSplits = 64;
// So many partials are read at once, and so many more must follow the last.
constexpr uint32_t kJoinBatch = 8;

// Readies the kernels for such a cache on the current device. Returns AttentionLimits::has_tf32 for it.
bool load_attention_kernels(const Queue& queue, const Cache& keys);
// Chooses `split_count`. If `longest_span` is one, the kernel is one that ends soon.
void attend(Queue& queue, const Attention& attention, const AttentionLimits& limits);

}  // namespace aprhost::cuda

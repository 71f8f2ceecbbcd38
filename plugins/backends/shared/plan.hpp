// From a graph to stages: what is fused with what, and which values share memory.
#pragma once

#include <vector>

#include "aprhost/sdk/graph.hpp"
#include "plugins/backends/shared/activation.hpp"

namespace aprhost::backends {

// A node's result has the node's index. Tables of RoPE angles come after those.
using ValueId = uint32_t;
constexpr ValueId kNoValue = UINT32_MAX;

// out = activation(main x) * (factor x) + addend, where `main` and `factor` are matmuls whose weights
// have one type.
struct Projection {
  const sdk::Node* main = nullptr;
  Activation activation = Activation::kNone;
  const sdk::Node* factor = nullptr;
  ValueId addend = kNoValue;
  ValueId out = kNoValue;
};

struct Stage {
  enum class Kind {
    kLookup,    // embed, embed_position
    kNorm,      // x
    kAngles,    // For each row the cosines of a rope, then the sines.
    kRope,      // x, angles
    kCombine,   // add, mul, silu, gelu_tanh
    kMultiply,  // x, then the addends. `node` is a norm to apply to x first, or null.
    kStore,     // k, its angles, v: the first half of attention.
    kAttend,    // q, its angles: the second half.
  };

  Kind kind;
  const sdk::Node* node;
  std::vector<ValueId> inputs;  // Angles are kNoValue where there is no rope to fuse.
  std::vector<ValueId> outputs;
  std::vector<Projection> projections;
};

// Points into the graph.
struct Plan {
  // `stride_of` gives the floats between the rows of a value. Only values of one width share memory, so what
  // lies between the width and the stride stays as it was first set.
  Plan(const sdk::Graph& graph, size_t (*stride_of)(size_t width));

  std::vector<Stage> stages;
  std::vector<size_t> widths;   // Of each value.
  std::vector<size_t> offsets;  // A value starts at this many floats times the most rows. Logits have none.
  size_t floats_per_row = 0;    // Of all values together.
  ValueId logits;
  // From this stage on the cache is not written, so only the rows that want logits go further.
  size_t first_output_stage = 0;
  std::vector<ValueId> carried;  // What is made before that stage and needed in it or after it.
};

}  // namespace aprhost::backends

// From a graph to stages: what is fused with what, and which values share memory.
#pragma once

#include <array>
#include <vector>

#include "aprhost/sdk/graph.hpp"
#include "plugins/backends/shared/activation.hpp"

namespace aprhost::backends {

// A node's result has the node's index. Other values, such as RoPE angles, come after those.
using ValueId = uint32_t;
constexpr ValueId kNoValue = UINT32_MAX;

// kNone unless the node is an activation.
Activation activation_of(const sdk::Node& node);
float parameter_of(const sdk::Node& activation);

// Which weight of a rope or a long_rope has the frequencies for a sequence of the batch.
inline size_t frequencies_for(const sdk::Node& rope, const uint8_t* long_sequences, uint32_t sequence) {
  return rope.op == sdk::Op::kLongRope ? long_sequences[sequence] : 0;
}

// out = activation(main x) * (factor x) + addend, where `main` and `factor` are matmuls whose weights
// have one type.
struct Projection {
  const sdk::Node* main = nullptr;
  Activation activation = Activation::kNone;
  float parameter = 0;  // Of the activation.
  const sdk::Node* factor = nullptr;
  ValueId addend = kNoValue;
  ValueId out = kNoValue;
};

struct Stage {
  // With their inputs. Angles and addends are kNoValue where there is nothing to fuse.
  enum class Kind {
    kLookup,    // embed, embed_position
    kNorm,      // x, an addend for the result. An rms_norm may have groups.
    kAngles,    // For each row a rope's cosines, then its sines: one for each frequency, times its gain.
    kRope,      // x, angles. As in kStore and kAttend, the angles may be narrower than a head.
    kCombine,   // add, mul, slice, or an activation. For any other op, a copy.
    kMultiply,  // x, then the addends. `node` is a norm without groups to apply to x first, or null.
    kStore,     // k, its angles, v: the first half of attention. Only a node that owns its cache has one.
    kAttend,    // q, its angles: the second half. It comes straight after the node's kStore.
    kExperts,   // x, scores, an addend for the result
    kConvolve,  // x
    kDelta,     // q, k, v, a, b, and a factor for the result if that has a norm
  };

  Kind kind;
  const sdk::Node* node;
  std::vector<ValueId> inputs;
  // An output below the number of nodes holds that node's result once the stage has run.
  std::vector<ValueId> outputs;
  std::vector<Projection> projections;
  // Each an rms_norm of every head, or null. In kStore, of k before its rope and of v; in kAttend, of q;
  // in kDelta, of the result.
  std::array<const sdk::Node*, 2> head_norms = {};
  bool has_silu = false;  // After a kConvolve.
  // In a kDelta, a convolution with a silu. The first three inputs are then its input, and the node's own are
  // slices that together make up its result.
  const sdk::Node* convolution = nullptr;
  std::array<uint32_t, 3> first_columns =
      {};  // In a kDelta with `delta_slices`, of q, k and v in their inputs.
};

// What a backend takes beyond the plain stages.
struct Fusions {
  bool head_norms = false;
  bool norm_addends = false;
  bool around_delta = false;  // Within the limits of delta.hpp.
  bool delta_slices = false;  // Of q, k and v. Not with `around_delta`.
  bool late_stores = false;   // The inputs of a kStore stay as they are until its kAttend has run.
};

// Points into the graph.
struct Plan {
  // `stride_of` gives the floats between the rows of a value. Only values of one width share memory, so what
  // lies between the width and the stride stays as it was first set.
  Plan(const sdk::Graph& graph, size_t (*stride_of)(size_t width), Fusions fusions = {});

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

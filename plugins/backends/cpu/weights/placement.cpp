#include "plugins/backends/cpu/weights/placement.hpp"

#include "aprhost/sdk/team.hpp"

namespace aprhost::cpu {
namespace {

// A stage's loop runs through the panels of one projection after another, a factor's beside its main's.
void place_projections(const backends::Stage& stage, const Weights& weights, unsigned thread_count) {
  uint32_t period = 0;
  for (const backends::Projection& projection : stage.projections)
    period += weights.matrix(*projection.main).panel_count;
  uint32_t first = 0;
  for (const backends::Projection& projection : stage.projections) {
    const uint32_t count = weights.matrix(*projection.main).panel_count;
    for (const sdk::Node* node : {projection.main, projection.factor}) {
      if (node == nullptr || weights.matrix(*node).panels == nullptr) continue;
      const Matrix& matrix = weights.matrix(*node);
      sdk::place_memory(thread_count, {.data = matrix.panels,
                                       .bytes = matrix.panel_count * matrix.panel_bytes,
                                       .period = period,
                                       .first_index = first,
                                       .index_count = count});
    }
    first += count;
  }
}

// Any thread may get any expert. Cutting each one by node would take more mappings than Linux allows.
void place_experts(const sdk::Graph& graph, const sdk::Node& node, const Weights& weights,
                   unsigned thread_count) {
  const size_t expert_count = graph.input_width(node, 1);
  for (size_t index = 0; index < node.weights.size(); ++index) {
    const Matrix& stack = weights.matrix(node, index);
    if (stack.panels == nullptr) continue;
    sdk::place_memory(thread_count,
                      {.data = stack.panels, .bytes = expert_count * stack.panel_count * stack.panel_bytes});
  }
}

}  // namespace

void place_weights(const sdk::Graph& graph, const backends::Plan& plan, const Weights& weights,
                   unsigned thread_count) {
  for (const backends::Stage& stage : plan.stages) {
    place_projections(stage, weights, thread_count);
    if (stage.kind == backends::Stage::Kind::kExperts)
      place_experts(graph, *stage.node, weights, thread_count);
  }
}

}  // namespace aprhost::cpu

// The ops with a state. Their rows go one after another, and the state stays in registers meanwhile.
#include "plugins/backends/vulkan/operation.hpp"

namespace aprhost::vulkan {
namespace {

constexpr uint32_t kColumns = 64;          // Of a workgroup.
constexpr uint32_t kMostStateDepth = 256;  // Of a column.

struct ConvolveArguments {
  uint32_t rows_at, row_count, bank_slots, width, stride, activation;
};
struct GatesArguments {
  uint32_t head_size, key_head_count, key_stride, heads_stride;
  float scale, epsilon;
};
struct DeltaArguments {
  uint32_t rows_at, row_count, bank_slots, value_size, stride, key_head_count, key_stride;
};

// Calls body(first, count) for the rows of each dispatch.
template <class Body>
void each_run(const Pass& pass, Body body) {
  for (uint32_t first = 0; first < pass.rows.count; first += kRunRows)
    body(first, std::min(kRunRows, pass.rows.count - first));
}

}  // namespace

Operation make_convolve(const Stage& stage, Workshop& workshop) {
  const sdk::Node& node = *stage.node;
  const sdk::Tensor& weight = workshop.graph.weight(node, 0);
  const uint32_t taps = weight.row_values();
  require_size(node, "number of taps", taps, kMostStateDepth);
  const Cache& cache = workshop.cache;
  const Pipeline* pipeline = workshop.pipelines.request(Shader::kConvolve, {cache.bank_count(), taps - 1});
  return [&stage, &node, &cache, pipeline,
          weights = workshop.weights.vectors(&weight, nullptr)](const Pass& pass) {
    const Cache::Layer& layer = cache.layer(node);
    const Value& y = pass.values[stage.outputs[0]];
    const auto activation = stage.has_silu ? backends::Activation::kSilu : backends::Activation::kNone;
    each_run(pass, [&](uint32_t first, uint32_t count) {
      std::vector<Binding> bindings = {{0, pass.values[stage.inputs[0]].rows(first, count)},
                                       {1, y.rows(first, count), kWritten},
                                       {2, weights},
                                       {3, pass.batch}};
      cache.bind(layer, kWritten, bindings);
      pass.commands.dispatch(pipeline, bindings,
                             ConvolveArguments{pass.row_at(first), count, layer.bank_places, node.width,
                                               y.stride, static_cast<uint32_t>(activation)},
                             {count, divide_up(node.width, kColumns), 1});
    });
  };
}

Operation make_delta(const Stage& stage, Workshop& workshop) {
  const sdk::Node& node = *stage.node;
  const sdk::Graph& graph = workshop.graph;
  require_size(node, "head size", node.head_size, kMostStateDepth);
  const uint32_t heads = graph.input_width(node, 3);
  const uint32_t key_head_count = graph.input_width(node, 1) / node.head_size;
  const Cache& cache = workshop.cache;
  const Region weights = workshop.weights.vectors(&graph.weight(node, 0), &graph.weight(node, 1));
  const Region gates = workshop.scratch(Workshop::Scratch::kGates, kRunRows, 4 * heads).region;
  const Pipeline* make_gates = workshop.pipelines.request(Shader::kGates);
  const Pipeline* recur = workshop.pipelines.request(Shader::kDelta, {cache.bank_count(), node.head_size});
  return [=, &stage, &node, &cache](const Pass& pass) {
    const Cache::Layer& layer = cache.layer(node);
    const Value& y = pass.values[stage.outputs[0]];
    const uint32_t key_stride = pass.values[stage.inputs[0]].stride;
    each_run(pass, [&](uint32_t first, uint32_t count) {
      const auto input = [&](size_t index) { return pass.values[stage.inputs[index]].rows(first, count); };
      pass.commands.dispatch(
          make_gates,
          {{0, input(0)}, {1, input(1)}, {2, input(3)}, {3, input(4)}, {4, weights}, {5, gates, kWritten}},
          GatesArguments{node.head_size, key_head_count, key_stride, pass.values[stage.inputs[3]].stride,
                         node.scale, node.epsilon},
          {count, heads, 1});
      std::vector<Binding> bindings = {
          {0, input(0)}, {1, input(1)}, {2, input(2)}, {3, pass.batch}, {4, y.rows(first, count), kWritten},
          {5, gates}};
      cache.bind(layer, kWritten, bindings);
      pass.commands.dispatch(recur, bindings,
                             DeltaArguments{pass.row_at(first), count, layer.bank_places, node.width / heads,
                                            y.stride, key_head_count, key_stride},
                             {count, heads, divide_up(node.width / heads, kColumns)});
    });
  };
}

}  // namespace aprhost::vulkan

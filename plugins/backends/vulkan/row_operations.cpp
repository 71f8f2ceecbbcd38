// The operations that give each row a workgroup.
#include "plugins/backends/vulkan/operation.hpp"

namespace aprhost::vulkan {
namespace {

using sdk::Op;

struct LookupArguments {
  uint32_t rows_at, by_position, y_stride, slice_count, panel_bytes, panel_count, first_entry;
};
struct NormArguments {
  uint32_t width, stride, is_layer_norm;
  float epsilon;
  uint32_t has_addend;
};
struct RopeArguments {
  uint32_t width, stride, head_size, angles_stride, pair_count;
};
struct CombineArguments {
  uint32_t width, stride, a_stride, a_offset, activation;
  float parameter;
  uint32_t multiplies, adds;
};

}  // namespace

void require_size(const sdk::Node& node, std::string_view what, uint64_t size, uint64_t limit) {
  if (size > limit)
    sdk::fail(sdk::Status::kCannotLoad, node.name, ": the ", what, " is ", size, "; the limit is ", limit);
}

Operation make_lookup(const Stage& stage, const Region& host_batch, Workshop& workshop) {
  const Matrix* table = workshop.weights.table(workshop.graph.weight(*stage.node, 0));
  const Pipeline* pipeline = workshop.pipelines.request(Shader::kLookup, table->packer->form.constants());
  return [&stage, host_batch, table, pipeline](const Pass& pass) {
    const Value& y = pass.values[stage.outputs[0]];
    pass.each_window(y.row_bytes(), [&](uint32_t first, uint32_t count) {
      for (const Matrix::Piece& piece : table->pieces) {
        pass.commands.dispatch(pipeline,
                               {{0, piece.region}, {1, y.rows(first, count), kWritten}, {3, host_batch}},
                               LookupArguments{pass.row_at(first), stage.node->op == Op::kEmbedPosition,
                                               y.stride, table->slice_count, table->panel_bytes,
                                               piece.panel_count, piece.first_panel * kPanelRows},
                               {count, 1, 1});
      }
    });
  };
}

Normalizer make_normalizer(const sdk::Node& node, Workshop& workshop) {
  const bool is_layer_norm = node.op == Op::kLayerNorm;
  const Region weights = workshop.weights.vectors(&workshop.graph.weight(node, 0),
                                                  is_layer_norm ? &workshop.graph.weight(node, 1) : nullptr);
  const Pipeline* pipeline = workshop.pipelines.request(Shader::kNorm);
  const uint32_t group_width = workshop.graph.weight(node, 0).row_values();
  return [=, &node](const Pass& pass, const Value& x, ValueId addend, const Value& y) {
    pass.each_window(y.row_bytes(), [&](uint32_t first, uint32_t count) {
      const Region in = x.rows(first, count);
      pass.commands.dispatch(
          pipeline,
          {{0, in},
           {1, y.rows(first, count), kWritten},
           {2, weights},
           {3, pass.rows_or(addend, first, count, in)}},
          NormArguments{group_width, y.stride, is_layer_norm, node.epsilon, addend != kNoValue},
          {count, node.width / group_width, 1});
    });
  };
}

Operation make_norm(const Stage& stage, Workshop& workshop) {
  return [&stage, normalize = make_normalizer(*stage.node, workshop)](const Pass& pass) {
    normalize(pass, pass.values[stage.inputs[0]], stage.inputs[1], pass.values[stage.outputs[0]]);
  };
}

Operation make_rope(const Stage& stage, Workshop& workshop) {
  const uint32_t pair_count = workshop.graph.weight(*stage.node, 0).row_values();
  return [&stage, pair_count, pipeline = workshop.pipelines.request(Shader::kRope)](const Pass& pass) {
    const Value& x = pass.values[stage.inputs[0]];
    const Value& angles = pass.values[stage.inputs[1]];
    const Value& y = pass.values[stage.outputs[0]];
    pass.each_window(y.row_bytes(), [&](uint32_t first, uint32_t count) {
      pass.commands.dispatch(
          pipeline,
          {{0, x.rows(first, count)},
           {1, y.rows(first, count), kWritten},
           {2, angles.rows(first, count)},
           {4, x.rows(first, count)}},
          RopeArguments{stage.node->width, y.stride, stage.node->head_size, angles.stride, pair_count},
          {count, 1, 1});
    });
  };
}

Operation make_combine(const Stage& stage, Workshop& workshop) {
  return [&stage, pipeline = workshop.pipelines.request(Shader::kCombine)](const Pass& pass) {
    const sdk::Node& node = *stage.node;
    const Value& a = pass.values[stage.inputs.front()];
    const Value& b = pass.values[stage.inputs.back()];
    const Value& y = pass.values[stage.outputs[0]];
    pass.each_window(a.row_bytes(), [&](uint32_t first, uint32_t count) {
      pass.commands.dispatch(
          pipeline,
          {{0, a.rows(first, count)}, {1, y.rows(first, count), kWritten}, {2, b.rows(first, count)}},
          CombineArguments{node.width, y.stride, a.stride, node.offset,
                           static_cast<uint32_t>(backends::activation_of(node)), backends::parameter_of(node),
                           node.op == Op::kMul, node.op == Op::kAdd},
          {count, 1, 1});
    });
  };
}

}  // namespace aprhost::vulkan

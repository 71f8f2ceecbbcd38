// The operations that give each row a workgroup.
#include "plugins/backends/vulkan/operation.hpp"

namespace aprhost::vulkan {
namespace {

using backends::Activation;
using sdk::Op;

struct LookupArguments {
  uint32_t rows_at, by_position, y_stride, slice_count, panel_bytes, panel_count, first_entry;
};
struct NormArguments {
  uint32_t width, stride, is_layer_norm;
  float epsilon;
};
struct RopeArguments {
  uint32_t width, stride, head_size, angles_stride;
};
struct CombineArguments {
  uint32_t width, stride, activation, multiplies, adds;
};

}  // namespace

Operation make_lookup(const Stage& stage, Workshop& workshop) {
  const Matrix* table = workshop.weights.matrix(workshop.graph.weight(*stage.node, 0));
  const Pipeline* pipeline = workshop.pipelines.request(Shader::kLookup, table->packer->form.constants());
  return [&stage, table, pipeline](const Pass& pass) {
    const Value& y = pass.values[stage.outputs[0]];
    pass.each_window(y.row_bytes(), [&](uint32_t first, uint32_t count) {
      for (const Matrix::Piece& piece : table->pieces) {
        pass.commands.dispatch(
            pipeline, {{0, piece.region}, {1, y.rows(first, count), kWritten}, {3, pass.batch}},
            LookupArguments{pass.row_at(first), stage.node->op == Op::kEmbedPosition, y.stride,
                            table->slice_count, table->panel_bytes, piece.panel_count, piece.first_output},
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
  return [&node, is_layer_norm, weights, pipeline](const Pass& pass, const Value& x, const Value& y) {
    pass.each_window(y.row_bytes(), [&](uint32_t first, uint32_t count) {
      pass.commands.dispatch(pipeline,
                             {{0, x.rows(first, count)}, {1, y.rows(first, count), kWritten}, {2, weights}},
                             NormArguments{node.width, y.stride, is_layer_norm, node.epsilon}, {count, 1, 1});
    });
  };
}

Operation make_norm(const Stage& stage, Workshop& workshop) {
  return [&stage, normalize = make_normalizer(*stage.node, workshop)](const Pass& pass) {
    normalize(pass, pass.values[stage.inputs[0]], pass.values[stage.outputs[0]]);
  };
}

Operation make_rope(const Stage& stage, Workshop& workshop) {
  return [&stage, pipeline = workshop.pipelines.request(Shader::kRope)](const Pass& pass) {
    const Value& x = pass.values[stage.inputs[0]];
    const Value& angles = pass.values[stage.inputs[1]];
    const Value& y = pass.values[stage.outputs[0]];
    pass.each_window(y.row_bytes(), [&](uint32_t first, uint32_t count) {
      pass.commands.dispatch(
          pipeline,
          {{0, x.rows(first, count)}, {1, y.rows(first, count), kWritten}, {2, angles.rows(first, count)}},
          RopeArguments{stage.node->width, y.stride, stage.node->head_size, angles.stride}, {count, 1, 1});
    });
  };
}

Operation make_combine(const Stage& stage, Workshop& workshop) {
  return [&stage, pipeline = workshop.pipelines.request(Shader::kCombine)](const Pass& pass) {
    const Op op = stage.node->op;
    const Activation activation = op == Op::kSilu       ? Activation::kSilu
                                  : op == Op::kGeluTanh ? Activation::kGeluTanh
                                                        : Activation::kNone;
    const Value& a = pass.values[stage.inputs.front()];
    const Value& b = pass.values[stage.inputs.back()];
    const Value& y = pass.values[stage.outputs[0]];
    pass.each_window(y.row_bytes(), [&](uint32_t first, uint32_t count) {
      pass.commands.dispatch(
          pipeline,
          {{0, a.rows(first, count)}, {1, y.rows(first, count), kWritten}, {2, b.rows(first, count)}},
          CombineArguments{stage.node->width, y.stride, static_cast<uint32_t>(activation), op == Op::kMul,
                           op == Op::kAdd},
          {count, 1, 1});
    });
  };
}

}  // namespace aprhost::vulkan

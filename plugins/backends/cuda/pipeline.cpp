#include "plugins/backends/cuda/pipeline.hpp"

#include <algorithm>

#include "aprhost/sdk/backend.hpp"
#include "aprhost/sdk/error.hpp"
#include "plugins/backends/cuda/attention/attentions.hpp"
#include "plugins/backends/cuda/narrowing.hpp"
#include "plugins/backends/cuda/products/experts.hpp"
#include "plugins/backends/cuda/products/multiplier.hpp"
#include "plugins/backends/cuda/recurrences.hpp"

namespace aprhost::cuda {
namespace {

using Kind = Stage::Kind;

// Kernels index the columns of a row with a grid's second dimension, which ends at 65,535.
constexpr uint32_t kMaxWidth = 1 << 22;
constexpr uint32_t kMaxHeads = 4096;
class Builder {
 public:
  Builder(const sdk::Graph& graph, const aprh_limits& limits, const CacheFormats& formats, Memory& memory)
      : context_(graph, limits, memory),
        attentions_(context_, formats),
        recurrences_(context_),
        multiplier_(context_),
        experts_(graph, limits, memory) {}

  Pipeline build() && {
    context_.pipeline.batch = context_.memory.allocate<std::byte>(BatchView::most_bytes(context_.limits));
    context_.pipeline.logits =
        context_.allocate_value(context_.limits.max_outputs, context_.graph.vocabulary_size());
    // Angles come first, since a product may now need them earlier than the plan has them.
    for (const Stage& stage : context_.plan.stages) {
      if (stage.kind == Kind::kAngles) add_angles(stage);
    }
    const std::optional<Narrowing> narrowing = narrowing_of(context_.plan);
    for (size_t index = 0; index < context_.plan.stages.size(); ++index) {
      if (narrowing && index == narrowing->stage) note_narrowing(*narrowing);
      add(context_.plan.stages[index]);
      note_results(context_.plan.stages[index]);
      if (index < context_.plan.first_output_stage)
        context_.pipeline.first_output_launch = context_.pipeline.launches.size();
    }
    add_outputs();
    context_.pipeline.weight_bytes = context_.weights.bytes();
    return std::move(context_.pipeline);
  }

 private:
  void add(const Stage& stage) {
    switch (stage.kind) {
      case Kind::kAngles: return;
      case Kind::kLookup: return add_lookup(stage);
      case Kind::kNorm: return add_norm(stage);
      case Kind::kRope: return add_rope(stage);
      case Kind::kCombine: return add_combination(stage);
      case Kind::kMultiply: return add_products(stage);
      case Kind::kStore:
      case Kind::kAttend: return attentions_.add(stage);
      case Kind::kExperts: return add_experts(stage);
      case Kind::kConvolve: return recurrences_.add_convolution(stage);
      case Kind::kDelta: return recurrences_.add_delta(stage);
    }
  }

  // What a product has prepared for attention is no node's result any more.
  void note_results(const Stage& stage) {
    for (const ValueId value : stage.outputs) {
      if (value > context_.plan.logits || attentions_.is_prepared_by_product(value)) continue;
      context_.pipeline.results.push_back(
          {value,
           value == context_.plan.logits && picks_early() ? context_.pipeline.logits : context_.buffer(value),
           context_.graph.nodes[value].width, context_.pipeline.launches.size()});
    }
  }

  void note_narrowing(const Narrowing& narrowing) {
    context_.pipeline.first_narrow_launch = context_.pipeline.launches.size();
    for (const ValueId value : narrowing.carried)
      context_.pipeline.carried.push_back(
          {context_.buffer(value), static_cast<uint32_t>(context_.plan.widths[value])});
  }

  void add_angles(const Stage& stage) {
    const sdk::Tensor& tensor = context_.graph.weight(*stage.node, 0);
    context_.pipeline.launches.emplace_back(
        [frequencies = context_.weights.vector(tensor),
         long_frequencies = context_.weights.vector(context_.graph.weights[stage.node->weights.back()]),
         count = tensor.row_values(), gain = stage.node->gain,
         out = context_.buffer(stage.outputs[0])](Queue& queue, const Shape& shape, const BatchView& batch) {
          make_angles(queue, frequencies, long_frequencies, count, gain, batch.rows, shape.row_count, out);
        });
  }

  void add_lookup(const Stage& stage) {
    const sdk::Tensor* tensor = &context_.graph.weight(*stage.node, 0);
    context_.pipeline.launches.emplace_back(
        [table = context_.weights.matrix({{tensor, tensor}, 1}),
         by_position = stage.node->op == Op::kEmbedPosition, width = stage.node->width,
         out = context_.buffer(stage.outputs[0])](Queue& queue, const Shape& shape, const BatchView& batch) {
          embed(queue, table, by_position, batch.rows, shape.row_count, width, out);
        });
  }

  void add_norm(const Stage& stage) {
    const Finish finish = context_.result_of(stage, stage.inputs[1]);
    if (const uint32_t size = context_.graph.weight(*stage.node, 0).row_values(); size != finish.width)
      return attentions_.add_heads(stage.inputs[0], {size, stage.node}, finish);
    context_.pipeline.launches.emplace_back([x = context_.input(stage.inputs[0], stage.node), finish](
                                                Queue& queue, const Shape& shape, const BatchView&) {
      normalize(queue, x, finish.residual, shape.row_count, finish.out);
    });
  }

  void add_rope(const Stage& stage) {
    attentions_.add_heads(stage.inputs[0], {stage.node->head_size, nullptr, stage.inputs[1]},
                          context_.result_of(stage));
  }

  void add_combination(const Stage& stage) {
    const Node& node = *stage.node;
    Finish finish = context_.result_of(stage, node.op == Op::kAdd ? stage.inputs[1] : kNoValue);
    finish.activation = backends::activation_of(node);
    finish.parameter = backends::parameter_of(node);
    if (node.op == Op::kMul) finish.multiplier = context_.buffer(stage.inputs[1]);
    context_.pipeline.launches.emplace_back(
        [x = context_.input(stage.inputs[0]), offset = node.offset, finish](Queue& queue, const Shape& shape,
                                                                            const BatchView& batch) {
          pointwise(queue, x, offset, finish, batch.rows, shape.row_count);
        });
  }

  void add_experts(const Stage& stage) {
    context_.pipeline.launches.push_back(
        experts_.launch_for(*stage.node, context_.buffer(stage.inputs[0]), context_.buffer(stage.inputs[1]),
                            context_.result_of(stage, stage.inputs[2]), context_.weights));
  }

  // Whether the last stage computes only the rows that want logits. Otherwise they are picked after it.
  bool picks_early() const {
    const Stage& last = context_.plan.stages.back();
    return last.kind == Kind::kMultiply && last.projections[0].addend == kNoValue;
  }

  void add_segment(const Projection& projection, Product& product) {
    const Node& second = projection.factor != nullptr ? *projection.factor : *projection.main;
    Finish finish = attentions_.finish_for(projection.out);
    if (projection.factor != nullptr) finish.distance = 0;
    finish.biases[0] = context_.bias_of(*projection.main);
    finish.biases[1] = context_.bias_of(second);
    finish.activation = projection.activation;
    finish.parameter = projection.parameter;
    finish.residual = context_.buffer(projection.addend);
    if (projection.out == context_.plan.logits && picks_early()) {
      finish.out = context_.pipeline.logits;
    } else if (finish.cache.head_count == 0) {
      finish.out = context_.buffer(projection.out);
    }
    product.matrices[product.segment_count] = context_.weights.matrix(
        {{&context_.graph.weight(*projection.main, 0), &context_.graph.weight(second, 0)}, finish.distance});
    product.finishes[product.segment_count++] = finish;
  }

  void add_products(const Stage& stage) {
    const bool picks = &stage == &context_.plan.stages.back() && picks_early();
    for (size_t first = 0; first < stage.projections.size(); first += kMaxSegments) {
      Product product = {context_.input(stage.inputs[0], stage.node)};
      for (size_t i = first; i < std::min(first + kMaxSegments, stage.projections.size()); ++i) {
        add_segment(stage.projections[i], product);
      }
      context_.pipeline.launches.emplace_back(
          [product, picks, multiply = multiplier_.launch_for(product, stage)](
              Queue& queue, const Shape& shape, const BatchView& batch) {
            Product bound = product;
            bound.input.picks = picks ? batch.output_rows : nullptr;
            bound.rows = batch.rows;
            bound.row_count = picks ? shape.output_count : shape.row_count;
            multiply(queue, bound);
          });
    }
  }

  void add_outputs() {
    const uint32_t width = context_.graph.vocabulary_size();
    float* logits = context_.pipeline.logits;
    if (!picks_early()) {
      context_.pipeline.launches.emplace_back([all = context_.buffer(context_.plan.logits), width, logits](
                                                  Queue& queue, const Shape& shape, const BatchView& batch) {
        pointwise(queue, {all, width, batch.output_rows}, 0, {.width = width, .distance = 1, .out = logits},
                  batch.rows, shape.output_count);
      });
    }
    context_.pipeline.launches.emplace_back([logits, width,
                                             scratch = context_.memory.allocate<std::byte>(
                                                 top_scratch_bytes(context_.limits.max_outputs, width))](
                                                Queue& queue, const Shape& shape, const BatchView& batch) {
      if (shape.top_count != 0)
        select_top(queue, logits, shape.output_count, width, shape.top_count, scratch, batch.top);
    });
  }

  Context context_;
  Attentions attentions_;
  Recurrences recurrences_;
  Multiplier multiplier_;
  Experts experts_;
};

}  // namespace

BatchView::BatchView(void* buffer, const Shape& shape)
    : rows(static_cast<Row*>(buffer)),
      spans(reinterpret_cast<Span*>(rows + shape.row_count)),
      runs(reinterpret_cast<uint32_t*>(spans + shape.cut.span_count)),
      output_rows(runs + shape.run_count),
      tables(output_rows + shape.output_count) {}

size_t BatchView::most_bytes(const aprh_limits& limits) {
  const size_t table_entries = size_t{2} * limits.max_sequences * parts(limits.max_positions, kPageSlots);
  return limits.max_rows * (sizeof(Row) + sizeof(Span)) +
         (limits.max_sequences + limits.max_outputs + table_entries) * sizeof(uint32_t);
}

void Pipeline::enqueue(Queue queue, const Shape& shape) const {
  enqueue(queue, shape, 0, shape.output_count == 0 ? first_output_launch : launches.size());
}

void Pipeline::enqueue(Queue queue, const Shape& shape, size_t first, size_t end) const {
  BatchView view(batch, shape);
  view.top = top;
  for (size_t i = first; i < end; ++i) launches[i](queue, shape, view);
}

void Pipeline::enqueue_wide(Queue queue, const Shape& shape) const {
  enqueue(queue, shape, 0, *first_narrow_launch);
  const BatchView view(batch, shape);
  for (const Carried& value : carried)
    keep_rows(queue, value.values, value.width, view.output_rows, shape.output_count);
}

void check_sizes(const sdk::Graph& graph) {
  for (const Node& node : graph.nodes) {
    const auto require = [&](std::string_view what, uint32_t size, uint32_t limit) {
      if (size > limit)
        sdk::fail(sdk::Status::kCannotLoad, node.name, ": the ", what, " is ", size, "; the limit is ",
                  limit);
    };
    require("width", node.width, kMaxWidth);
    if (node.head_size != 0) require("number of heads", node.width / node.head_size, kMaxHeads);
    if (node.op == Op::kAttention) require("head size", node.head_size, kMaxHeadSize);
    if (node.op == Op::kRmsNorm)
      require("number of groups", node.width / graph.weight(node, 0).row_values(), kMaxHeads);
    if (node.op == Op::kExperts) require("number of experts", graph.input_width(node, 1), kMaxExperts);
    if (node.op == Op::kGatedDelta) require("head size", node.head_size, kMaxStateDepth);
    if (node.op == Op::kConvolution)
      require("number of taps", graph.weight(node, 0).row_values(), kMaxStateDepth);
  }
}

Pipeline build_pipeline(const sdk::Graph& graph, const aprh_limits& limits, const CacheFormats& formats,
                        Memory& memory) {
  return Builder(graph, limits, formats, memory).build();
}

}  // namespace aprhost::cuda

#include "plugins/backends/cuda/pipeline.hpp"

#include <algorithm>

#include "aprhost/sdk/backend.hpp"
#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/precision.hpp"
#include "aprhost/sdk/threads.hpp"
#include "plugins/backends/cuda/experts.hpp"
#include "plugins/backends/shared/plan.hpp"

namespace aprhost::cuda {
namespace {

using backends::kNoValue;
using backends::Projection;
using backends::Stage;
using backends::ValueId;
using sdk::Node;
using sdk::Op;
using Kind = Stage::Kind;

// Kernels index the columns of a row with a grid's second dimension, which ends at 65,535.
constexpr uint32_t kMaxWidth = 1 << 22;
constexpr uint32_t kMaxHeads = 4096;
constexpr uint32_t kReproducibleSplits = 8;
constexpr uint32_t kMostPartials = 1024;  // Rows times splits.
constexpr uint32_t kAttentionWarpsPerMultiprocessor = 8;

using PromptProduct = void (*)(Queue& queue, const Product& product, std::byte* scratch);

// Float weights in a model that amplifies errors get more than f16's bits. Null if only the generation kernel
// keeps all the bits of the weights.
PromptProduct prompt_product_for(const Product& product, bool amplifies_errors) {
  const std::span matrices(product.matrices, product.segment_count);
  if (!amplifies_errors || std::ranges::none_of(matrices, is_float, &Matrix::form)) return prompt_product;
  return std::ranges::count(matrices, Form::kF32, &Matrix::form) != 0 ? nullptr : precise_prompt_product;
}

// What is to be done to each head of a value, in this order.
struct Preparation {
  uint32_t head_size = 0;
  const Node* norm = nullptr;
  ValueId angles = kNoValue;
  const Cache* cache = nullptr;
};

class Builder {
 public:
  Builder(const sdk::Graph& graph, const aprh_limits& limits, const CacheFormats& formats, Memory& memory)
      : graph_(graph),
        limits_(limits),
        formats_(formats),
        amplifies_errors_(sdk::amplifies_errors(graph)),
        memory_(memory),
        plan_(graph, [](size_t width) -> size_t { return stride_of(width); },
              {.head_norms = true, .norm_addends = true}),
        weights_(memory, limits.thread_count != 0 ? limits.thread_count : sdk::available_threads()),
        experts_(graph, limits, memory) {}

  Pipeline build() && {
    allocate_scratch();
    allocate_caches();
    hand_preparations_to_products();
    // Angles come first, since a product may now need them earlier than the plan has them.
    for (const Stage& stage : plan_.stages) {
      if (stage.kind == Kind::kAngles) add_angles(stage);
    }
    for (size_t index = 0; index < plan_.stages.size(); ++index) {
      add(plan_.stages[index]);
      note_results(plan_.stages[index]);
      if (index < plan_.first_output_stage) pipeline_.first_output_launch = pipeline_.launches.size();
    }
    add_outputs();
    pipeline_.weight_bytes = weights_.bytes();
    return std::move(pipeline_);
  }

 private:
  float* allocate_value(uint32_t row_count, size_t width) {
    return memory_.allocate<float>(size_t{row_count} * stride_of(width));
  }

  // Values that the plan puts in one place share a buffer. Angles and logits have their own.
  float* buffer(ValueId value) {
    if (value == kNoValue) return nullptr;
    const bool shared = value < plan_.logits;
    const auto [entry, is_new] = buffers_.try_emplace({shared, shared ? plan_.offsets[value] : value});
    if (is_new) entry->second = allocate_value(limits_.max_rows, plan_.widths[value]);
    return entry->second;
  }

  Input input(ValueId value, const Node* norm = nullptr) {
    Input made = {buffer(value), static_cast<uint32_t>(plan_.widths[value])};
    if (norm == nullptr) return made;
    made.norm_scale = weights_.vector(graph_.weight(*norm, 0));
    made.norm_bias = bias_of(*norm);
    made.epsilon = norm->epsilon;
    return made;
  }

  const float* bias_of(const Node& node) {
    return node.weights.size() == 2 ? weights_.vector(graph_.weight(node, 1)) : nullptr;
  }

  uint32_t most_splits() const {
    return at_most(parts(limits_.max_positions, kPageSlots),
                   limits_.reproducible ? kReproducibleSplits : kMostSplits);
  }
  size_t partial_count() const {
    const size_t all = size_t{limits_.max_rows} * most_splits();
    return limits_.reproducible ? all : std::min<size_t>(all, kMostPartials);
  }

  void allocate_scratch() {
    uint32_t deepest = 0;
    size_t partial_floats = 0;
    for (const Node& node : graph_.nodes) {
      if (node.op == Op::kMatmul) deepest = std::max(deepest, graph_.input_width(node, 0));
      if (node.op != Op::kAttention) continue;
      partial_floats = std::max<size_t>(partial_floats, node.width + 2 * (node.width / node.head_size));
    }
    if (!limits_.reproducible && limits_.max_rows > kGenerationRows) {
      const auto bytes_for = amplifies_errors_ ? precise_prompt_scratch_bytes : prompt_scratch_bytes;
      prompt_scratch_ = memory_.allocate<std::byte>(bytes_for(limits_.max_rows, deepest));
    }
    if (most_splits() > 1) partials_ = memory_.allocate<float>(partial_count() * partial_floats);
    pipeline_.batch = memory_.allocate<std::byte>(BatchView::most_bytes(limits_));
    pipeline_.logits = allocate_value(limits_.max_outputs, graph_.vocabulary_size());
  }

  void allocate_caches() {
    for (const Node& node : graph_.nodes) {
      if (node.op != Op::kAttention) continue;
      const std::optional<sdk::CacheKind> kind = graph_.cache_kind(node);
      first_caches_[&node] =
          kind ? pipeline_.caches.size() : first_caches_.at(&graph_.nodes[graph_.cache_owner(node)]);
      if (!kind) continue;
      const CacheFormat& format = formats_.at(&node);
      for (const bool holds_values : {false, true}) {
        Cache cache = {nullptr,
                       graph_.input_width(node, 1) / node.head_size,
                       node.head_size,
                       holds_values,
                       format.is_f32,
                       static_cast<uint32_t>(*kind),
                       format.gains[holds_values ? 1 : 0]};
        cache.data = memory_.allocate<std::byte>(sdk::place_count(limits_, *kind) * cache.page_bytes());
        pipeline_.caches.push_back(cache);
      }
    }
    // The plan may run these in another order than the neutral layout has.
    for (const Node& node : graph_.nodes) {
      if (graph_.cache_kind(node) != sdk::CacheKind::kState) continue;
      const size_t values = graph_.cache_values(node);
      states_[&node] = pipeline_.states.emplace_back(
          States{memory_.allocate<float>(limits_.state_count * values), values});
    }
  }

  // The inputs of a stage of attention.
  std::vector<std::pair<ValueId, Preparation>> preparations_of(const Stage& stage) const {
    if (stage.kind != Kind::kAttend && stage.kind != Kind::kStore) return {};
    const uint32_t size = stage.node->head_size;
    if (stage.kind == Kind::kAttend) return {{stage.inputs[0], {size, stage.head_norms[0], stage.inputs[1]}}};
    const Cache* caches = &pipeline_.caches[first_caches_.at(stage.node)];
    return {{stage.inputs[0], {size, stage.head_norms[0], stage.inputs[1], caches}},
            {stage.inputs[2], {size, stage.head_norms[1], kNoValue, caches + 1}}};
  }

  // A bare product that only attention reads is turned and stored by the kernel that computes it, unless
  // it needs a norm, turns only a part of each head, or goes to a float32 cache.
  void hand_preparations_to_products() {
    std::map<ValueId, size_t> reads;
    std::map<ValueId, bool> is_bare;
    for (const Stage& stage : plan_.stages) {
      for (const ValueId value : stage.inputs) ++reads[value];
      for (const Projection& projection : stage.projections) {
        is_bare[projection.out] = projection.factor == nullptr && projection.addend == kNoValue;
      }
    }
    for (const Stage& stage : plan_.stages) {
      for (const auto& [value, preparation] : preparations_of(stage)) {
        const bool fits =
            preparation.norm == nullptr && (preparation.cache == nullptr || !preparation.cache->is_f32) &&
            (preparation.angles == kNoValue || plan_.widths[preparation.angles] == preparation.head_size);
        if (fits && reads[value] == 1 && is_bare[value]) prepared_[value] = preparation;
      }
    }
  }

  Finish finish_for(ValueId value, const Preparation& preparation) {
    Finish finish = {.width = static_cast<uint32_t>(plan_.widths[value]), .distance = 1};
    if (preparation.angles != kNoValue) {
      finish.distance = plan_.widths[preparation.angles] / 2;
      finish.angles = buffer(preparation.angles);
    }
    if (preparation.cache != nullptr) finish.cache = *preparation.cache;
    return finish;
  }

  void add(const Stage& stage) {
    switch (stage.kind) {
      case Kind::kAngles: return;
      case Kind::kLookup: return add_lookup(stage);
      case Kind::kNorm: return add_norm(stage);
      case Kind::kRope: return add_rope(stage);
      case Kind::kCombine: return add_combination(stage);
      case Kind::kMultiply: return add_products(stage);
      // The queries go with the keys and values.
      case Kind::kStore: return add_preparations({&stage, &stage + 1});
      case Kind::kAttend:
        if (!graph_.cache_kind(*stage.node)) add_preparations({&stage});
        return add_attention(stage);
      case Kind::kExperts: return add_experts(stage);
      case Kind::kConvolve: return add_convolution(stage);
      case Kind::kDelta: return add_delta(stage);
    }
  }

  // What a product has prepared for attention is no node's result any more.
  void note_results(const Stage& stage) {
    for (const ValueId value : stage.outputs) {
      if (value > plan_.logits || prepared_.contains(value)) continue;
      pipeline_.results.push_back({value,
                                   value == plan_.logits && picks_early() ? pipeline_.logits : buffer(value),
                                   graph_.nodes[value].width, pipeline_.launches.size()});
    }
  }

  // The result of a stage, plus `addend`.
  Finish result_of(const Stage& stage, ValueId addend = kNoValue) {
    return {.width = stage.node->width,
            .distance = 1,
            .residual = buffer(addend),
            .out = buffer(stage.outputs[0])};
  }

  void add_angles(const Stage& stage) {
    const sdk::Tensor& tensor = graph_.weight(*stage.node, 0);
    pipeline_.launches.emplace_back(
        [frequencies = weights_.vector(tensor),
         long_frequencies = weights_.vector(graph_.weights[stage.node->weights.back()]),
         count = tensor.row_values(), gain = stage.node->gain,
         out = buffer(stage.outputs[0])](Queue& queue, const Shape& shape, const BatchView& batch) {
          make_angles(queue, frequencies, long_frequencies, count, gain, batch.rows, shape.row_count, out);
        });
  }

  void add_lookup(const Stage& stage) {
    const sdk::Tensor* tensor = &graph_.weight(*stage.node, 0);
    pipeline_.launches.emplace_back(
        [table = weights_.matrix({{tensor, tensor}, 1}), by_position = stage.node->op == Op::kEmbedPosition,
         width = stage.node->width,
         out = buffer(stage.outputs[0])](Queue& queue, const Shape& shape, const BatchView& batch) {
          embed(queue, table, by_position, batch.rows, shape.row_count, width, out);
        });
  }

  Heads heads_of(ValueId value, const Preparation& preparation, const Finish& finish) {
    Heads heads = {.values = buffer(value), .size = preparation.head_size, .finish = finish};
    if (preparation.norm != nullptr) {
      heads.norm_scale = weights_.vector(graph_.weight(*preparation.norm, 0));
      heads.epsilon = preparation.norm->epsilon;
    }
    if (preparation.angles != kNoValue) {
      heads.angles = buffer(preparation.angles);
      heads.pair_count = plan_.widths[preparation.angles] / 2;
    }
    return heads;
  }

  void add_heads(const HeadsOfValues& heads) {
    pipeline_.launches.emplace_back([heads](Queue& queue, const Shape& shape, const BatchView& batch) {
      HeadsOfValues bound = heads;
      bound.rows = batch.rows;
      prepare_heads(queue, bound, shape.row_count);
    });
  }

  void add_norm(const Stage& stage) {
    const Finish finish = result_of(stage, stage.inputs[1]);
    if (const uint32_t size = graph_.weight(*stage.node, 0).row_values(); size != finish.width)
      return add_heads({{heads_of(stage.inputs[0], {size, stage.node}, finish)}, 1});
    pipeline_.launches.emplace_back(
        [x = input(stage.inputs[0], stage.node), finish](Queue& queue, const Shape& shape, const BatchView&) {
          normalize(queue, x, finish.residual, shape.row_count, finish.out);
        });
  }

  void add_rope(const Stage& stage) {
    add_heads(
        {{heads_of(stage.inputs[0], {stage.node->head_size, nullptr, stage.inputs[1]}, result_of(stage))},
         1});
  }

  void add_combination(const Stage& stage) {
    const Node& node = *stage.node;
    Finish finish = result_of(stage, node.op == Op::kAdd ? stage.inputs[1] : kNoValue);
    finish.activation = backends::activation_of(node);
    finish.parameter = backends::parameter_of(node);
    if (node.op == Op::kMul) finish.multiplier = buffer(stage.inputs[1]);
    pipeline_.launches.emplace_back([x = input(stage.inputs[0]), offset = node.offset, finish](
                                        Queue& queue, const Shape& shape, const BatchView& batch) {
      pointwise(queue, x, offset, finish, batch.rows, shape.row_count);
    });
  }

  void add_experts(const Stage& stage) {
    pipeline_.launches.push_back(experts_.launch_for(*stage.node, buffer(stage.inputs[0]),
                                                     buffer(stage.inputs[1]),
                                                     result_of(stage, stage.inputs[2]), weights_));
  }

  void add_convolution(const Stage& stage) {
    const sdk::Tensor& weight = graph_.weight(*stage.node, 0);
    Convolution convolution = {buffer(stage.inputs[0]), weights_.vector(weight),
                               static_cast<uint32_t>(weight.row_values()), states_.at(stage.node),
                               result_of(stage)};
    if (stage.has_silu) convolution.finish.activation = Activation::kSilu;
    pipeline_.launches.emplace_back([convolution](Queue& queue, const Shape& shape, const BatchView& batch) {
      Convolution bound = convolution;
      bound.rows = batch.rows;
      convolve(queue, bound, shape.row_count);
    });
  }

  void add_delta(const Stage& stage) {
    const Node& node = *stage.node;
    const uint32_t head_count = graph_.input_width(node, 3);
    const Delta delta = {.q = buffer(stage.inputs[0]),
                         .k = buffer(stage.inputs[1]),
                         .v = buffer(stage.inputs[2]),
                         .a = buffer(stage.inputs[3]),
                         .b = buffer(stage.inputs[4]),
                         .rate = weights_.vector(graph_.weight(node, 0)),
                         .bias = weights_.vector(graph_.weight(node, 1)),
                         .head_count = head_count,
                         .key_head_count = graph_.input_width(node, 1) / node.head_size,
                         .key_size = node.head_size,
                         .value_size = node.width / head_count,
                         .scale = node.scale,
                         .epsilon = node.epsilon,
                         .states = states_.at(&node),
                         .out = buffer(stage.outputs[0])};
    pipeline_.launches.emplace_back([delta](Queue& queue, const Shape& shape, const BatchView& batch) {
      Delta bound = delta;
      bound.rows = batch.rows;
      gated_delta(queue, bound, shape.row_count);
    });
  }

  // Whether the last stage computes only the rows that want logits. Otherwise they are picked after it.
  bool picks_early() const {
    const Stage& last = plan_.stages.back();
    return last.kind == Kind::kMultiply && last.projections[0].addend == kNoValue;
  }

  void add_segment(const Projection& projection, Product& product) {
    const auto found = prepared_.find(projection.out);
    const Preparation preparation = found != prepared_.end() ? found->second : Preparation();
    const Node& second = projection.factor != nullptr ? *projection.factor : *projection.main;
    Finish finish = finish_for(projection.out, preparation);
    if (projection.factor != nullptr) finish.distance = 0;
    finish.biases[0] = bias_of(*projection.main);
    finish.biases[1] = bias_of(second);
    finish.activation = projection.activation;
    finish.parameter = projection.parameter;
    finish.residual = buffer(projection.addend);
    if (projection.out == plan_.logits && picks_early()) {
      finish.out = pipeline_.logits;
    } else if (preparation.cache == nullptr) {
      finish.out = buffer(projection.out);
    }
    product.matrices[product.segment_count] =
        weights_.matrix({{&graph_.weight(*projection.main, 0), &graph_.weight(second, 0)}, finish.distance});
    product.finishes[product.segment_count++] = finish;
  }

  void add_products(const Stage& stage) {
    const bool picks = &stage == &plan_.stages.back() && picks_early();
    for (size_t first = 0; first < stage.projections.size(); first += kMaxSegments) {
      Product product = {input(stage.inputs[0], stage.node)};
      for (size_t i = first; i < std::min(first + kMaxSegments, stage.projections.size()); ++i) {
        add_segment(stage.projections[i], product);
      }
      pipeline_.launches.emplace_back([product, picks, scratch = prompt_scratch_,
                                       for_prompts = prompt_product_for(product, amplifies_errors_)](
                                          Queue& queue, const Shape& shape, const BatchView& batch) {
        Product bound = product;
        bound.input.picks = picks ? batch.output_rows : nullptr;
        bound.rows = batch.rows;
        bound.row_count = picks ? shape.output_count : shape.row_count;
        if (scratch != nullptr && for_prompts != nullptr && bound.row_count > kGenerationRows) {
          for_prompts(queue, bound, scratch);
        } else {
          generation_product(queue, bound);
        }
      });
    }
  }

  // Whether the queries of a kAttend still need a norm or a rope.
  bool has_raw_queries(const Stage& stage) const {
    return !prepared_.contains(stage.inputs[0]) &&
           (stage.inputs[1] != kNoValue || stage.head_norms[0] != nullptr);
  }

  // Where its queries are once they are prepared.
  float* queries_of(const Stage& stage) {
    if (!has_raw_queries(stage)) return buffer(stage.inputs[0]);
    const auto [entry, is_new] = queries_.try_emplace(stage.node->width);
    if (is_new) entry->second = allocate_value(limits_.max_rows, stage.node->width);
    return entry->second;
  }

  // One launch for all that products have left undone.
  void add_preparations(std::initializer_list<const Stage*> stages) {
    HeadsOfValues heads = {};
    for (const Stage* stage : stages) {
      for (const auto& [value, preparation] : preparations_of(*stage)) {
        const bool is_query = stage->kind == Kind::kAttend;
        if (is_query ? !has_raw_queries(*stage) : prepared_.contains(value)) continue;
        Finish finish = finish_for(value, preparation);
        if (is_query) finish.out = queries_of(*stage);
        heads.values[heads.count++] = heads_of(value, preparation, finish);
      }
    }
    if (heads.count != 0) add_heads(heads);
  }

  void add_attention(const Stage& stage) {
    const Node& node = *stage.node;
    const Cache* caches = &pipeline_.caches[first_caches_.at(&node)];
    const Attention attention = {.queries = queries_of(stage),
                                 .out = buffer(stage.outputs[0]),
                                 .keys = caches[0],
                                 .values = caches[1],
                                 .heads_per_key = node.width / graph_.input_width(node, 1),
                                 .scale = node.scale / caches[0].gain,
                                 .window = node.window,
                                 .cap = node.cap,
                                 .split_count = node.window == 0
                                                    ? most_splits()
                                                    : at_most(most_splits(), node.window / kPageSlots + 2),
                                 .partials = partials_};
    pipeline_.launches.emplace_back([attention, adapts = !limits_.reproducible, room = partial_count()](
                                        Queue& queue, const Shape& shape, const BatchView& batch) {
      Attention bound = attention;
      bound.rows = batch.rows;
      bound.spans = batch.spans;
      bound.tables = batch.tables;
      bound.row_count = shape.row_count;
      bound.span_count = shape.span_count;
      bound.longest_span = shape.longest_span;
      if (adapts) {
        const size_t filling =
            queue.multiprocessor_count * kAttentionWarpsPerMultiprocessor / attention_warps(bound);
        bound.split_count =
            std::clamp<size_t>(std::min(filling, room / shape.row_count), 1, bound.split_count);
      }
      attend(queue, bound);
    });
  }

  void add_outputs() {
    const uint32_t width = graph_.vocabulary_size();
    float* logits = pipeline_.logits;
    if (!picks_early()) {
      pipeline_.launches.emplace_back([all = buffer(plan_.logits), width, logits](
                                          Queue& queue, const Shape& shape, const BatchView& batch) {
        pointwise(queue, {all, width, batch.output_rows}, 0, {.width = width, .distance = 1, .out = logits},
                  batch.rows, shape.output_count);
      });
    }
    pipeline_.top = memory_.allocate<aprh_candidate>(size_t{limits_.max_outputs} * kMaxTopCount);
    pipeline_.launches.emplace_back(
        [logits, width, scratch = memory_.allocate<std::byte>(top_scratch_bytes(limits_.max_outputs, width)),
         top = pipeline_.top](Queue& queue, const Shape& shape, const BatchView&) {
          if (shape.top_count != 0)
            select_top(queue, logits, shape.output_count, width, shape.top_count, scratch, top);
        });
  }

  const sdk::Graph& graph_;
  const aprh_limits& limits_;
  const CacheFormats& formats_;
  const bool amplifies_errors_;
  Memory& memory_;
  const backends::Plan plan_;
  Weights weights_;
  Experts experts_;
  Pipeline pipeline_;
  std::map<std::pair<bool, size_t>, float*> buffers_;
  std::map<size_t, float*> queries_;  // By width.
  std::map<const Node*, size_t> first_caches_;
  std::map<const Node*, States> states_;
  std::map<ValueId, Preparation> prepared_;  // By their products.
  std::byte* prompt_scratch_ = nullptr;      // Null if every product takes the generation kernel.
  float* partials_ = nullptr;
};

}  // namespace

BatchView::BatchView(void* buffer, const Shape& shape)
    : rows(static_cast<Row*>(buffer)),
      spans(reinterpret_cast<Span*>(rows + shape.row_count)),
      output_rows(reinterpret_cast<uint32_t*>(spans + shape.span_count)),
      tables(output_rows + shape.output_count) {}

size_t BatchView::most_bytes(const aprh_limits& limits) {
  const size_t table_entries = size_t{2} * limits.max_sequences * parts(limits.max_positions, kPageSlots);
  return limits.max_rows * (sizeof(Row) + sizeof(Span)) +
         (limits.max_outputs + table_entries) * sizeof(uint32_t);
}

void Pipeline::enqueue(Queue queue, const Shape& shape) const {
  enqueue(queue, shape, 0, shape.output_count == 0 ? first_output_launch : launches.size());
}

void Pipeline::enqueue(Queue queue, const Shape& shape, size_t first, size_t end) const {
  const BatchView view(batch, shape);
  for (size_t i = first; i < end; ++i) launches[i](queue, shape, view);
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

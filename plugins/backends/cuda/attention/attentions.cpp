#include "plugins/backends/cuda/attention/attentions.hpp"

#include <algorithm>

#include "aprhost/sdk/backend.hpp"
#include "plugins/backends/shared/tuning.hpp"

namespace aprhost::cuda {
namespace {

constexpr size_t kUsualPartials = 1 << 15;

// Whether the kernel of attention can itself do what is left to do to the heads. It must then run for every
// row, and no row may need another's key.
bool prepares_own_heads(const Cache& keys, const Shape& shape) {
  return !keys.is_f32 && shape.longest_run == 1 && shape.output_count == shape.row_count;
}

void launch_heads(Queue& queue, HeadsOfValues heads, const Shape& shape, const BatchView& batch) {
  heads.rows = batch.rows;
  prepare_heads(queue, heads, shape.row_count);
}

// One launch each for the deep single rows, the other single rows, and the longer spans.
void launch_attention(Queue& queue, Attention attention, AttentionLimits limits, const Cut& cut,
                      const BatchView& batch) {
  // Splits that only a position decides need room for the most, and so may take several launches.
  const uint32_t most_rows =
      limits.is_reproducible
          ? limits.partial_count / (attention.head_count() * attention.chunk_count() * kReproducibleSplits)
          : cut.single_count;
  attention.tables = batch.tables;
  for (uint32_t first = 0; first < cut.span_count; first += attention.span_count) {
    attention.spans = batch.spans + first;
    if (first < cut.single_count) {
      attention.span_count =
          at_most((first < cut.deep_count ? cut.deep_count : cut.single_count) - first, most_rows);
      attention.longest_span = 1;
    } else {
      attention.span_count = cut.span_count - first;
      attention.longest_span = cut.longest_span;
      limits.depth = at_most(limits.depth, cut.span_depth);
    }
    attend(queue, attention, limits);
  }
}

}  // namespace

Attentions::Attentions(Context& context, const CacheFormats& formats)
    : context_(context),
      limits_{.depth = context.limits.max_positions,
              .is_reproducible = context.limits.reproducible != 0,
              .shallow_depth = backends::tuned("cuda.attention_shallow_depth", {2048, 512, 8192})} {
  size_t chunks = 0;  // Of all the heads of a row.
  for (const Node& node : context.graph.nodes) {
    if (node.op != Op::kAttention) continue;
    chunks = std::max<size_t>(chunks, node.width / node.head_size * parts(node.head_size, kChunkValues));
  }
  const size_t wanted =
      context.limits.max_rows * chunks * (limits_.is_reproducible ? kReproducibleSplits : kMostSplits);
  limits_.partial_count = std::max(std::min(wanted, kUsualPartials), chunks * kReproducibleSplits);
  partials_ = context.memory.allocate<Partial>(limits_.partial_count + kJoinBatch);
  arrivals_ = context.memory.allocate<uint32_t>(limits_.partial_count);
  allocate_caches(formats);
  hand_preparations_to_products();
}

void Attentions::add(const Stage& stage) {
  // The queries go with the keys and values.
  if (stage.kind == Stage::Kind::kStore) return add_preparations(&stage, *(&stage + 1));
  if (!context_.graph.cache_kind(*stage.node)) add_preparations(nullptr, stage);
  add_attention(stage);
}

void Attentions::add_heads(ValueId value, const Preparation& preparation, const Finish& finish) {
  context_.pipeline.launches.emplace_back(
      [heads = HeadsOfValues{{{source_of(value, preparation), finish}}, 1}](Queue& queue, const Shape& shape,
                                                                            const BatchView& batch) {
        launch_heads(queue, heads, shape, batch);
      });
}

Finish Attentions::finish_for(ValueId value) {
  const auto found = prepared_.find(value);
  return finish_for(value, found != prepared_.end() ? found->second : Preparation());
}

void Attentions::allocate_caches(const CacheFormats& formats) {
  for (const Node& node : context_.graph.nodes) {
    if (node.op != Op::kAttention) continue;
    const std::optional<sdk::CacheKind> kind = context_.graph.cache_kind(node);
    first_caches_[&node] = kind ? context_.pipeline.caches.size()
                                : first_caches_.at(&context_.graph.nodes[context_.graph.cache_owner(node)]);
    if (!kind) continue;
    const CacheFormat& format = formats.at(&node);
    for (const bool holds_values : {false, true}) {
      Cache cache = {nullptr,
                     context_.graph.input_width(node, 1) / node.head_size,
                     node.head_size,
                     holds_values,
                     format.is_f32,
                     static_cast<uint32_t>(*kind),
                     format.gains[holds_values ? 1 : 0]};
      cache.data =
          context_.memory.allocate<std::byte>(sdk::place_count(context_.limits, *kind) * cache.page_bytes());
      context_.pipeline.caches.push_back(cache);
    }
    if (const Stream* stream = context_.memory.stream())
      limits_.has_tf32 |= load_attention_kernels(stream->queue(), context_.pipeline.caches.back());
  }
}

// The inputs of a stage of attention.
std::vector<std::pair<ValueId, Preparation>> Attentions::preparations_of(const Stage& stage) const {
  if (stage.kind != Stage::Kind::kAttend && stage.kind != Stage::Kind::kStore) return {};
  const uint32_t size = stage.node->head_size;
  if (stage.kind == Stage::Kind::kAttend)
    return {{stage.inputs[0], {size, stage.head_norms[0], stage.inputs[1]}}};
  const Cache* caches = &context_.pipeline.caches[first_caches_.at(stage.node)];
  return {{stage.inputs[0], {size, stage.head_norms[0], stage.inputs[1], caches}},
          {stage.inputs[2], {size, stage.head_norms[1], kNoValue, caches + 1}}};
}

// A bare product that only attention reads is turned and stored by the kernel that computes it, unless
// it needs a norm, turns only a part of each head, or goes to a float32 cache.
void Attentions::hand_preparations_to_products() {
  std::map<ValueId, size_t> reads;
  std::map<ValueId, bool> is_bare;
  for (const Stage& stage : context_.plan.stages) {
    for (const ValueId value : stage.inputs) ++reads[value];
    for (const Projection& projection : stage.projections) {
      is_bare[projection.out] = projection.factor == nullptr && projection.addend == kNoValue;
    }
  }
  for (const Stage& stage : context_.plan.stages) {
    for (const auto& [value, preparation] : preparations_of(stage)) {
      const bool fits = preparation.norm == nullptr &&
                        (preparation.cache == nullptr || !preparation.cache->is_f32) &&
                        (preparation.angles == kNoValue ||
                         context_.plan.widths[preparation.angles] == preparation.head_size);
      if (fits && reads[value] == 1 && is_bare[value]) prepared_[value] = preparation;
    }
  }
}

Finish Attentions::finish_for(ValueId value, const Preparation& preparation) {
  Finish finish = {.width = static_cast<uint32_t>(context_.plan.widths[value]), .distance = 1};
  if (preparation.angles != kNoValue) {
    finish.distance = context_.plan.widths[preparation.angles] / 2;
    finish.angles = context_.buffer(preparation.angles);
  }
  if (preparation.cache != nullptr) finish.cache = *preparation.cache;
  return finish;
}

HeadSource Attentions::source_of(ValueId value, const Preparation& preparation) {
  HeadSource source = {context_.buffer(value), static_cast<uint32_t>(context_.plan.widths[value]),
                       preparation.head_size};
  if (preparation.norm != nullptr) {
    source.norm_scale = context_.weights.vector(context_.graph.weight(*preparation.norm, 0));
    source.epsilon = preparation.norm->epsilon;
  }
  if (preparation.angles != kNoValue) {
    source.angles = context_.buffer(preparation.angles);
    source.pair_count = context_.plan.widths[preparation.angles] / 2;
  }
  return source;
}

// Whether the queries of a kAttend still need a norm or a rope.
bool Attentions::has_raw_queries(const Stage& stage) const {
  return !prepared_.contains(stage.inputs[0]) &&
         (stage.inputs[1] != kNoValue || stage.head_norms[0] != nullptr);
}

// Where its queries are once they are prepared.
float* Attentions::queries_of(const Stage& stage) {
  if (!has_raw_queries(stage)) return context_.buffer(stage.inputs[0]);
  const auto [entry, is_new] = queries_.try_emplace(stage.node->width);
  if (is_new) entry->second = context_.allocate_value(context_.limits.max_rows, stage.node->width);
  return entry->second;
}

// One launch for all that products have left undone, for the batches in which attention does not do it.
void Attentions::add_preparations(const Stage* store, const Stage& attend) {
  HeadsOfValues heads = {};
  sources_ = {HeadSource{queries_of(attend), attend.node->width, attend.node->head_size}};
  const auto add = [&](size_t kind, ValueId value, const Preparation& preparation) {
    Finish finish = finish_for(value, preparation);
    if (kind == 0) finish.out = queries_of(attend);
    sources_[kind] = source_of(value, preparation);
    heads.values[heads.count++] = {sources_[kind], finish};
  };
  if (has_raw_queries(attend)) add(0, attend.inputs[0], preparations_of(attend)[0].second);
  if (store != nullptr) {
    for (size_t kind = 1; const auto& [value, preparation] : preparations_of(*store)) {
      if (!prepared_.contains(value)) add(kind, value, preparation);
      ++kind;
    }
  }
  if (heads.count == 0) return;
  context_.pipeline.launches.emplace_back(
      [heads, keys = context_.pipeline.caches[first_caches_.at(attend.node)]](
          Queue& queue, const Shape& shape, const BatchView& batch) {
        if (!prepares_own_heads(keys, shape)) launch_heads(queue, heads, shape, batch);
      });
}

void Attentions::add_attention(const Stage& stage) {
  const Node& node = *stage.node;
  const Cache* caches = &context_.pipeline.caches[first_caches_.at(&node)];
  const Attention attention = {.sources = {{queries_of(stage), node.width, node.head_size}},
                               .out = context_.buffer(stage.outputs[0]),
                               .keys = caches[0],
                               .values = caches[1],
                               .heads_per_key = node.width / context_.graph.input_width(node, 1),
                               .scale = node.scale / caches[0].gain,
                               .window = node.window,
                               .cap = node.cap,
                               .partials = partials_,
                               .arrivals = arrivals_};
  AttentionLimits limits = limits_;
  if (node.window != 0) limits.depth = at_most(limits.depth, node.window);
  context_.pipeline.launches.emplace_back(
      [attention, limits, sources = sources_](Queue& queue, const Shape& shape, const BatchView& batch) {
        Attention bound = attention;
        if (prepares_own_heads(bound.keys, shape)) std::ranges::copy(sources, bound.sources);
        launch_attention(queue, bound, limits, shape.cut, batch);
      });
}

}  // namespace aprhost::cuda

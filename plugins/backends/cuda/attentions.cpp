#include "plugins/backends/cuda/attentions.hpp"

#include <algorithm>

#include "aprhost/sdk/backend.hpp"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kReproducibleSplits = 8;
constexpr uint32_t kMostPartials = 1024;  // Rows times splits.
constexpr uint32_t kAttentionWarpsPerMultiprocessor = 8;

}  // namespace

Attentions::Attentions(Context& context, const CacheFormats& formats) : context_(context) {
  size_t partial_floats = 0;
  for (const Node& node : context.graph.nodes) {
    if (node.op != Op::kAttention) continue;
    partial_floats = std::max<size_t>(partial_floats, node.width + 2 * (node.width / node.head_size));
  }
  if (most_splits() > 1) partials_ = context.memory.allocate<float>(partial_count() * partial_floats);
  allocate_caches(formats);
  hand_preparations_to_products();
}

void Attentions::add(const Stage& stage) {
  // The queries go with the keys and values.
  if (stage.kind == Stage::Kind::kStore) return add_preparations({&stage, &stage + 1});
  if (!context_.graph.cache_kind(*stage.node)) add_preparations({&stage});
  add_attention(stage);
}

void Attentions::add_heads(ValueId value, const Preparation& preparation, const Finish& finish) {
  add_heads({{heads_of(value, preparation, finish)}, 1});
}

Finish Attentions::finish_for(ValueId value) {
  const auto found = prepared_.find(value);
  return finish_for(value, found != prepared_.end() ? found->second : Preparation());
}

uint32_t Attentions::most_splits() const {
  return at_most(parts(context_.limits.max_positions, kPageSlots),
                 context_.limits.reproducible ? kReproducibleSplits : kMostSplits);
}
size_t Attentions::partial_count() const {
  const size_t all = size_t{context_.limits.max_rows} * most_splits();
  return context_.limits.reproducible ? all : std::min<size_t>(all, kMostPartials);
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

Heads Attentions::heads_of(ValueId value, const Preparation& preparation, const Finish& finish) {
  Heads heads = {.values = context_.buffer(value), .size = preparation.head_size, .finish = finish};
  if (preparation.norm != nullptr) {
    heads.norm_scale = context_.weights.vector(context_.graph.weight(*preparation.norm, 0));
    heads.epsilon = preparation.norm->epsilon;
  }
  if (preparation.angles != kNoValue) {
    heads.angles = context_.buffer(preparation.angles);
    heads.pair_count = context_.plan.widths[preparation.angles] / 2;
  }
  return heads;
}

void Attentions::add_heads(const HeadsOfValues& heads) {
  context_.pipeline.launches.emplace_back([heads](Queue& queue, const Shape& shape, const BatchView& batch) {
    HeadsOfValues bound = heads;
    bound.rows = batch.rows;
    prepare_heads(queue, bound, shape.row_count);
  });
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

// One launch for all that products have left undone.
void Attentions::add_preparations(std::initializer_list<const Stage*> stages) {
  HeadsOfValues heads = {};
  for (const Stage* stage : stages) {
    for (const auto& [value, preparation] : preparations_of(*stage)) {
      const bool is_query = stage->kind == Stage::Kind::kAttend;
      if (is_query ? !has_raw_queries(*stage) : prepared_.contains(value)) continue;
      Finish finish = finish_for(value, preparation);
      if (is_query) finish.out = queries_of(*stage);
      heads.values[heads.count++] = heads_of(value, preparation, finish);
    }
  }
  if (heads.count != 0) add_heads(heads);
}

void Attentions::add_attention(const Stage& stage) {
  const Node& node = *stage.node;
  const Cache* caches = &context_.pipeline.caches[first_caches_.at(&node)];
  const Attention attention = {
      .queries = queries_of(stage),
      .out = context_.buffer(stage.outputs[0]),
      .keys = caches[0],
      .values = caches[1],
      .heads_per_key = node.width / context_.graph.input_width(node, 1),
      .scale = node.scale / caches[0].gain,
      .window = node.window,
      .cap = node.cap,
      .split_count = node.window == 0 ? most_splits() : at_most(most_splits(), node.window / kPageSlots + 2),
      .partials = partials_};
  context_.pipeline.launches.emplace_back([attention, adapts = !context_.limits.reproducible,
                                           room = partial_count()](Queue& queue, const Shape& shape,
                                                                   const BatchView& batch) {
    Attention bound = attention;
    bound.rows = batch.rows;
    bound.spans = batch.spans;
    bound.tables = batch.tables;
    bound.row_count = shape.row_count;
    bound.span_count = shape.cut.span_count;
    bound.longest_span = shape.cut.longest_span;
    if (adapts) {
      const size_t filling =
          queue.multiprocessor_count * kAttentionWarpsPerMultiprocessor / attention_warps(bound);
      bound.split_count = std::clamp<size_t>(std::min(filling, room / shape.row_count), 1, bound.split_count);
    }
    attend(queue, bound);
  });
}

}  // namespace aprhost::cuda

#include "plugins/backends/cpu/program.hpp"

#include <pthread.h>

#include <algorithm>
#include <utility>

#include "aprhost/sdk/free_memory.hpp"
#include "aprhost/sdk/threads.hpp"
#include "plugins/backends/cpu/operations/row_operations.hpp"
#include "plugins/backends/cpu/weights/placement.hpp"

namespace aprhost::cpu {
namespace {

// Each thread has room for this many of the best logits in its part of a row.
constexpr size_t kMostFinalists = 128;
// A part of a row has this many logits for each of its finalists, and is worth a trip to another thread.
constexpr size_t kLogitsPerFinalist = 16;
constexpr size_t kLeastPartLogits = 2048;
constexpr size_t kOperationBytes = 640;  // About the most that one takes.
// Bounds on the memory that is not laid out here: what a thread touches of its stack, the descriptions of a
// node, and the last pages of all the blocks.
constexpr size_t kStackBytes = 256 << 10;
constexpr size_t kNodeBytes = 2 << 10;
constexpr size_t kRoundingBytes = 512 << 10;

// What a program maps and hardly touches: its helpers' stacks, and the slack that aligns each block.
size_t untouched_bytes(unsigned thread_count) {
  constexpr size_t kBlockCount = 6 + kCacheKindCount;
  constexpr size_t kHeapBytes = 8 << 20;  // For what the host allocates after its plan.
  pthread_attr_t defaults;
  size_t stack_bytes = 0;
  ::pthread_attr_init(&defaults);
  ::pthread_attr_getstacksize(&defaults, &stack_bytes);
  ::pthread_attr_destroy(&defaults);
  return (thread_count - 1) * stack_bytes + kBlockCount * kHugePageBytes + kHeapBytes;
}

// Null for a row stage.
std::unique_ptr<Operation> make_operation(const Stage& stage, const Stage* previous, Context& context) {
  if (is_row_stage(stage)) return nullptr;
  switch (stage.kind) {
    case Stage::Kind::kMultiply: return make_multiply(stage, context);
    case Stage::Kind::kStore: return make_store(stage, context);
    case Stage::Kind::kAttend:
      return make_attend(stage, previous->kind == Stage::Kind::kStore ? previous : nullptr, context);
    case Stage::Kind::kExperts: return make_experts(stage, context);
    case Stage::Kind::kConvolve: return make_convolve(stage, context);
    case Stage::Kind::kDelta: return make_delta(stage, context);
    default: return make_lookup(stage, context);
  }
}

// For profiles: the name of the stage's main node, and that of its first weight.
std::string label_of(const Stage& stage, const sdk::Graph& graph) {
  const sdk::Node& node = stage.projections.empty() ? *stage.node : *stage.projections[0].main;
  return node.weights.empty() ? node.name : node.name + ' ' + graph.weight(node, 0).name();
}

}  // namespace

Program::Program(sdk::Graph graph, const aprh_limits& limits, const Kernels& kernels,
                 const DirectKernels& direct)
    : graph_(std::move(graph)),
      plan_(graph_, stride_of, {.head_norms = true, .delta_slices = true, .late_stores = true}),
      thread_count_(limits.thread_count != 0 ? limits.thread_count : sdk::available_threads()),
      weights_(graph_, limits, kernels, direct),
      context_{graph_, limits, kernels, weights_, thread_count_},
      tokens_(limits.max_outputs),
      positions_(limits.max_outputs),
      sequences_(limits.max_outputs),
      finalists_(thread_count_ * kMostFinalists),
      finalist_logits_(finalists_.size()) {
  const Stage* previous = nullptr;
  for (const Stage& stage : plan_.stages) {
    operations_.push_back(make_operation(stage, std::exchange(previous, &stage), context_));
    labels_.push_back(label_of(stage, graph_));
    // Of a node's stages, it is the first that writes its cache.
    if (stage.node != nullptr && graph_.cache_kind(*stage.node))
      cache_writers_.try_emplace(stage.node, operations_.back().get());
  }
  Needs& needs = context_.needs;
  needs.keep(tokens_, positions_, sequences_, finalists_, finalist_logits_);
  needs.thread_scratch_bytes = round_up(needs.thread_scratch_bytes, 4096);
}

size_t Program::values_bytes() const {
  // A head that starts within a line is read up to a line past its row.
  return plan_.floats_per_row * sizeof(float) * context_.limits.max_rows + kLineBytes;
}

size_t Program::logits_bytes() const {
  return sizeof(float) * graph_.vocabulary_size() * context_.limits.max_outputs;
}

aprh_cost Program::cost() const {
  const Needs& needs = context_.needs;
  const size_t thread_bytes = needs.thread_scratch_bytes + kStackBytes;
  aprh_cost cost = {.cache_is_lazy = 1,
                    .weight_bytes = weights_.copied_bytes(),
                    .mapped_bytes = weights_.mapped_bytes(),
                    .working_bytes = needs.shared_scratch_bytes + thread_bytes * thread_count_ +
                                     values_bytes() + logits_bytes() + needs.kept_bytes +
                                     weights_.working_bytes(thread_count_) +
                                     graph_.nodes.size() * kNodeBytes + kRoundingBytes,
                    .free_bytes = sdk::FreeMemory::for_planning("", untouched_bytes(thread_count_)).bytes};
  std::ranges::copy(needs.place_bytes, cost.place_bytes);
  return cost;
}

void Program::load() {
  const aprh_limits& limits = context_.limits;
  const Needs& needs = context_.needs;
  context_.shared_scratch = Memory(needs.shared_scratch_bytes, "scratch");
  context_.thread_scratch = Memory(needs.thread_scratch_bytes * thread_count_, "scratch");
  for (uint32_t kind = 0; kind < kCacheKindCount; ++kind) {
    const size_t bytes = needs.place_bytes[kind] * sdk::place_count(limits, CacheKind{kind});
    context_.caches[kind] = Memory(bytes, "the cache");
    sdk::place_memory(thread_count_, {.data = context_.caches[kind].at(), .bytes = bytes});
  }
  values_ = Memory(values_bytes(), "activations");
  logits_ = Memory(logits_bytes(), "logits");
  // After the other blocks: this starts threads, for which malloc reserves any address space that is left.
  weights_.load(thread_count_, [&] { place_weights(graph_, plan_, weights_, thread_count_); });
  for (size_t value = 0; value < plan_.widths.size(); ++value) {
    context_.values.push_back({values_.at<float>(plan_.offsets[value] * limits.max_rows),
                               stride_of(plan_.widths[value]), plan_.widths[value]});
  }
  for (const sdk::Node& node : graph_.nodes) {
    Norm& norm = context_.norms.emplace_back();
    if (node.op != sdk::Op::kRmsNorm && node.op != sdk::Op::kLayerNorm) continue;
    norm = {weights_.vector(node, 0), weights_.vector(node, 1), graph_.weight(node, 0).row_values(),
            node.epsilon};
  }
  for (const std::unique_ptr<Operation>& operation : operations_) {
    if (operation != nullptr) operation->bind();
  }
}

void Program::step(const aprh_batch& batch, const aprh_output& output) {
  sdk::Team team(thread_count_);
  context_.team = &team;
  context_.rows = {batch.row_count,     batch.tokens,         batch.positions,
                   batch.sequences,     batch.long_sequences, batch.page_tables,
                   batch.window_tables, batch.start_states,   batch.end_states};
  context_.values[plan_.logits] = {output.top_count == 0 ? output.logits : logits_.at<float>(),
                                   graph_.vocabulary_size()};
  const std::span sequences(batch.sequences, batch.row_count);
  context_.stores_late =
      batch.output_count == batch.row_count && std::ranges::adjacent_find(sequences) == sequences.end();
  run(0, plan_.first_output_stage, output.values);
  if (batch.output_count == 0) return weights_.finish_step();
  if (batch.output_count != batch.row_count) keep_output_rows(batch);
  run(plan_.first_output_stage, operations_.size(), output.values);
  if (output.top_count != 0) select_top(output);
  weights_.finish_step();
}

void Program::run(size_t first_stage, size_t end_stage, aprh_value_sink* sink) {
  for (size_t index = first_stage, first_waiting = first_stage; index < end_stage; ++index) {
    Operation* operation = operations_[index].get();
    // A row stage waits for what follows it, unless its result is to be observed.
    if (operation == nullptr && sink == nullptr && index + 1 != end_stage) continue;
    context_.team->set_label(labels_[index].c_str());
    if (index + 1 < operations_.size()) prefetch(operations_[index + 1].get(), kOperationBytes);
    const Stage* first = &plan_.stages[std::exchange(first_waiting, index + 1)];
    if (operation != nullptr) {
      operation->run_after({{first, &plan_.stages[index]}, context_});
    } else {
      RowStages({first, &plan_.stages[index] + 1}, context_).run();
    }
    if (sink == nullptr) continue;
    for (const ValueId value : plan_.stages[index].outputs) {
      if (value < graph_.nodes.size())
        sink->append(sink->context, value, context_.values[value].data, context_.values[value].stride);
    }
  }
}

// Calls visit(operation, offset) with where each one's part of the neutral layout starts.
template <class Visit>
void Program::for_each_cache(CacheKind kind, size_t token_count, Visit visit) const {
  size_t offset = 0;
  for (const auto& [node, operation] : cache_writers_) {
    if (graph_.cache_kind(*node) != kind) continue;
    visit(*operation, offset);
    offset += graph_.cache_values(*node) * token_count;
  }
}

void Program::read_cache(CacheKind kind, uint32_t place, uint32_t token_count, float* out) {
  for_each_cache(kind, token_count, [&](const Operation& operation, size_t offset) {
    operation.read_cache(place, token_count, out + offset);
  });
}

void Program::write_cache(CacheKind kind, uint32_t place, uint32_t token_count, const float* in) {
  for_each_cache(kind, token_count, [&](Operation& operation, size_t offset) {
    operation.write_cache(place, token_count, in + offset);
  });
}

void Program::keep_output_rows(const aprh_batch& batch) {
  for (size_t i = 0; i < batch.output_count; ++i) {
    const size_t row = batch.output_rows[i];
    tokens_[i] = batch.tokens[row];
    positions_[i] = batch.positions[row];
    sequences_[i] = batch.sequences[row];
  }
  // A row may replace one that was wanted too, so each thread moves some columns of all rows, in order.
  context_.team->set_label("wanted rows");
  const Grain grain = row_grain(kPanelRows * batch.output_count);
  for (const ValueId value : plan_.carried) {
    const Buffer& buffer = context_.values[value];
    context_.team->run(divide_up(buffer.width, kPanelRows), grain, [&](size_t begin, size_t end, unsigned) {
      const size_t column = begin * kPanelRows;
      const size_t width = std::min(end * kPanelRows, buffer.width) - column;
      for (size_t i = 0; i < batch.output_count; ++i) {
        const size_t row = batch.output_rows[i];
        if (row != i) std::copy_n(buffer.row(row) + column, width, buffer.row(i) + column);
      }
    });
  }
  context_.rows = {batch.output_count,   tokens_.data(),    positions_.data(),  sequences_.data(),
                   batch.long_sequences, batch.page_tables, batch.window_tables};
}

void Program::select_top(const aprh_output& output) {
  context_.team->set_label("output.top");
  const size_t width = graph_.vocabulary_size();
  const size_t count = output.top_count;
  const size_t row_count = context_.rows.count;
  const size_t parts = std::min({thread_count_ / row_count, finalists_.size() / (row_count * count),
                                 width / std::max(kLogitsPerFinalist * count, kLeastPartLogits)});
  if (parts <= 1) {
    context_.team->run(row_count, {}, [&](size_t row, size_t, unsigned) {
      sdk::select_top({logits_.at<float>(row * width), width}, {output.top + row * count, count});
    });
    return;
  }
  const auto start = [&](size_t part) { return width * part / parts; };
  context_.team->run(row_count * parts, {}, [&](size_t index, size_t, unsigned) {
    const size_t part = index % parts;
    sdk::select_top({logits_.at<float>(index / parts * width + start(part)), start(part + 1) - start(part)},
                    {&finalists_[index * count], count});
  });
  // Equal logits are in the order of their tokens here too.
  const size_t finalist_count = parts * count;
  context_.team->run(row_count, row_grain(finalist_count), [&](size_t begin, size_t end, unsigned) {
    for (size_t row = begin; row < end; ++row) {
      const aprh_candidate* finalists = &finalists_[row * finalist_count];
      const std::span logits(&finalist_logits_[row * finalist_count], finalist_count);
      const std::span top(output.top + row * count, count);
      for (size_t i = 0; i < finalist_count; ++i) logits[i] = finalists[i].logit;
      sdk::select_top(logits, top);
      for (aprh_candidate& best : top)
        best.token = static_cast<int32_t>(start(best.token / count)) + finalists[best.token].token;
    }
  });
}

}  // namespace aprhost::cpu

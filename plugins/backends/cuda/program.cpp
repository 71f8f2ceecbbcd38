#include "plugins/backends/cuda/program.hpp"

#include <algorithm>

#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/threads.hpp"
#include "plugins/backends/cuda/attention/cache_pages.hpp"
#include "plugins/backends/cuda/devices.hpp"

namespace aprhost::cuda {
namespace {

// For the kernels' code and the recordings.
constexpr uint64_t kSpareBytes = 32 << 20;
constexpr size_t kMostRecordings = 256;

// Throws first if the kernels cannot take the graph.
CacheFormats formats_for(const sdk::Graph& graph, const aprh_limits& limits) {
  check_sizes(graph);
  return choose_cache_formats(graph,
                              limits.thread_count != 0 ? limits.thread_count : sdk::available_threads());
}

void require_memory(int device, const sdk::Graph& graph, const aprh_limits& limits,
                    const CacheFormats& formats) {
  Memory counter(nullptr);
  build_pipeline(graph, limits, formats, counter);
  const uint64_t needed = counter.taken_bytes() + kSpareBytes;
  const auto [free, total] = memory_of(device);
  if (needed > free) {
    sdk::fail(sdk::Status::kBackendUnavailable, "the model and its cache need ", needed,
              " bytes of device memory, but only ", free, " of ", total, " are free");
  }
  sdk::debug("cuda: taking ", needed, " of ", free, " free bytes");
}

// Writes the rows from `first` to before `end`, and their tables at `tables`. Returns where those end.
uint32_t* describe_sequence(const aprh_batch& batch, uint32_t first, uint32_t end, const BatchView& view,
                            uint32_t* tables) {
  const uint32_t sequence = batch.sequences[first];
  const bool has_state = batch.start_states != nullptr && batch.positions[first] != 0;
  for (uint32_t row = first; row < end; ++row) {
    view.rows[row] = {.token = static_cast<uint32_t>(batch.tokens[row]),
                      .position = batch.positions[row],
                      .run_offset = row - first,
                      .start_state = has_state ? batch.start_states[sequence] : APRH_NO_STATE,
                      .end_state = batch.end_states != nullptr ? batch.end_states[row] : APRH_NO_STATE,
                      .is_long = batch.long_sequences != nullptr ? batch.long_sequences[sequence] : 0U};
  }
  view.rows[first].run_rows = end - first;
  for (const uint32_t kind : {APRH_CACHE_PAGE, APRH_CACHE_WINDOW_PAGE}) {
    const aprh_page_table* given = kind == APRH_CACHE_PAGE ? batch.page_tables : batch.window_tables;
    if (given == nullptr) continue;
    for (uint32_t row = first; row < end; ++row) {
      view.rows[row].pages[kind] = given[sequence].pages[batch.positions[row] / kPageSlots];
      view.rows[row].tables[kind] = tables - view.tables;
    }
    tables = std::copy_n(given[sequence].pages, batch.positions[end - 1] / kPageSlots + 1, tables);
  }
  return tables;
}

}  // namespace

aprh_cost cost_of(int device, const sdk::Graph& graph, const aprh_limits& limits) {
  Memory counter(nullptr);
  const Pipeline pipeline = build_pipeline(graph, limits, formats_for(graph, limits), counter);
  // The keys, values or states of a node are one allocation, which is rounded up.
  const uint64_t rounding_bytes = (pipeline.caches.size() + pipeline.states.size()) * Memory::kPageBytes;
  aprh_cost cost = {
      .weight_bytes = pipeline.weight_bytes,
      .working_bytes = counter.taken_bytes() - pipeline.weight_bytes + rounding_bytes + kSpareBytes};
  for (const Cache& cache : pipeline.caches) cost.place_bytes[cache.kind] += cache.page_bytes();
  for (const States& states : pipeline.states)
    cost.place_bytes[APRH_CACHE_STATE] += states.slot_values * sizeof(float);
  cost.free_bytes = memory_of(device).free_bytes;
  return cost;
}

Program::Program(int device, const sdk::Graph& graph, const aprh_limits& limits)
    : stream_(device, limits.reproducible != 0),
      memory_(&stream_),
      vocabulary_size_(graph.vocabulary_size()),
      cutter_(limits),
      outputs_(limits) {
  const CacheFormats formats = formats_for(graph, limits);
  require_memory(device, graph, limits, formats);
  pipeline_ = build_pipeline(graph, limits, formats, memory_);
  stream_.wait();
  batch_ = allocate_pinned(BatchView::most_bytes(limits));
  output_batch_ = allocate_pinned(BatchView::most_bytes(limits));
  top_ = allocate_pinned(size_t{limits.max_outputs} * kMaxTopCount * sizeof(aprh_candidate));
  pipeline_.top = static_cast<aprh_candidate*>(top_.get());
}

void Program::step(const aprh_batch& batch, const aprh_output& output) {
  stream_.make_current();
  const Shape shape = send(batch, output.top_count <= kMaxTopCount ? output.top_count : 0, batch_.get());
  if (output.values != nullptr) {
    observe(shape, *output.values);
  } else if (const std::optional<aprh_batch> outputs = narrowed(batch)) {
    pipeline_.enqueue_wide(stream_.queue(), shape);
    const Shape narrow = send(*outputs, shape.top_count, output_batch_.get());
    pipeline_.enqueue(stream_.queue(), narrow, *pipeline_.first_narrow_launch, pipeline_.launches.size());
  } else {
    run(shape);
  }
  receive(shape, output);
}

std::optional<aprh_batch> Program::narrowed(const aprh_batch& batch) {
  // Up to this many rows cost little more than one, and are recorded.
  if (!pipeline_.first_narrow_launch || batch.row_count <= kGenerationRows) return std::nullopt;
  return outputs_.of(batch);
}

Shape Program::send(const aprh_batch& batch, uint32_t top_count, void* staging) {
  const auto starts_sequence = [&](uint32_t row) {
    return row == 0 || batch.sequences[row] != batch.sequences[row - 1];
  };
  Shape shape = {.row_count = batch.row_count,
                 .output_count = batch.output_count,
                 .cut = cutter_.cut(batch),
                 .top_count = top_count};
  for (uint32_t row = 0; row < batch.row_count; ++row) shape.run_count += starts_sequence(row);
  const BatchView view(staging, shape);
  std::copy_n(batch.output_rows, batch.output_count, view.output_rows);
  uint32_t* tables_end = view.tables;
  for (uint32_t first = 0, end = 1, run = 0; first < batch.row_count; first = end++) {
    while (end < batch.row_count && !starts_sequence(end)) ++end;
    view.runs[run++] = first;
    shape.longest_run = std::max(shape.longest_run, end - first);
    tables_end = describe_sequence(batch, first, end, view, tables_end);
  }
  cutter_.write_spans(view.rows, view.spans);
  stream_.upload(pipeline_.batch, staging, (tables_end - static_cast<uint32_t*>(staging)) * sizeof(uint32_t));
  return shape;
}

void Program::run(const Shape& shape) {
  const auto enqueue = [&] { pipeline_.enqueue(stream_.queue(), shape); };
  // The kernels of a larger batch outlast their launches, and its shape is unlikely to come again.
  if (!stream_.records() || shape.row_count > kGenerationRows || shape.output_count == 0) return enqueue();
  const auto found = recordings_.find(shape);
  if (found != recordings_.end()) return stream_.replay(found->second);
  // The first batch of a size may time its products, which a recording cannot.
  enqueue();
  if (recordings_.size() == kMostRecordings) recordings_.clear();
  recordings_.emplace(shape, stream_.record(enqueue));
}

void Program::observe(const Shape& shape, const aprh_value_sink& sink) {
  std::vector<float> floats;
  size_t done = 0;
  Queue queue = stream_.queue();
  queue.is_observed = true;
  for (const Pipeline::Result& result : pipeline_.results) {
    pipeline_.enqueue(queue, shape, done, result.launch_count);
    done = result.launch_count;
    floats.resize(size_t{shape.row_count} * stride_of(result.width));
    stream_.download(floats.data(), result.values, floats.size() * sizeof(float));
    stream_.wait();
    sink.append(sink.context, result.node, floats.data(), stride_of(result.width));
  }
  pipeline_.enqueue(stream_.queue(), shape, done, pipeline_.launches.size());
}

void Program::receive(const Shape& shape, const aprh_output& output) {
  if (shape.output_count == 0) return stream_.wait();
  if (shape.top_count != 0) {
    const size_t count = size_t{shape.output_count} * shape.top_count;
    stream_.wait();
    std::copy_n(pipeline_.top, count, output.top);
    return;
  }
  const size_t width = vocabulary_size_;
  if (output.top_count != 0) logits_.resize(std::max(logits_.size(), shape.output_count * width));
  stream_.download_rows(output.top_count != 0 ? logits_.data() : output.logits, pipeline_.logits,
                        width * sizeof(float), stride_of(width) * sizeof(float), shape.output_count);
  stream_.wait();
  for (size_t row = 0; output.top_count != 0 && row < shape.output_count; ++row) {
    sdk::select_top({&logits_[row * width], width}, {output.top + row * output.top_count, output.top_count});
  }
}

void Program::read_cache(sdk::CacheKind kind, uint32_t place, uint32_t token_count, float* out) {
  stream_.make_current();
  if (kind == sdk::CacheKind::kState) {
    for (const States& states : pipeline_.states) {
      stream_.download(out, states.values + place * states.slot_values, states.slot_values * sizeof(float));
      out += states.slot_values;
    }
    return stream_.wait();
  }
  for (const Cache& cache : pipeline_.caches) {
    if (sdk::CacheKind{cache.kind} == kind) out = read_page(stream_, cache, place, token_count, out);
  }
}

void Program::write_cache(sdk::CacheKind kind, uint32_t place, uint32_t token_count, const float* in) {
  stream_.make_current();
  if (kind == sdk::CacheKind::kState) {
    for (const States& states : pipeline_.states) {
      stream_.upload(states.values + place * states.slot_values, in, states.slot_values * sizeof(float));
      in += states.slot_values;
    }
    return stream_.wait();
  }
  for (const Cache& cache : pipeline_.caches) {
    if (sdk::CacheKind{cache.kind} == kind) in = write_page(stream_, cache, place, token_count, in);
  }
}

}  // namespace aprhost::cuda

#include "plugins/backends/vulkan/program.hpp"

#include <chrono>
#include <cmath>

#include "aprhost/sdk/free_memory.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/threads.hpp"
#include "plugins/backends/vulkan/dot_kernel.hpp"

namespace aprhost::vulkan {
namespace {

constexpr size_t kMostRecordings = 32;
constexpr uint32_t kProcessorRows = 24;
constexpr uint32_t kMostPreferredRows = 2048;
constexpr uint64_t kStagingBytes = uint64_t{16} << 20;
// For what the driver takes itself: shaders, recorded commands and the rounding of allocations.
constexpr uint64_t kSpareBytes = uint64_t{8} << 20;

// The host never asks for more rows of logits than a batch has rows.
aprh_limits tightened(aprh_limits limits) {
  limits.max_outputs = std::min(limits.max_outputs, limits.max_rows);
  limits.max_positions = std::max(limits.max_positions, 1U);
  return limits;
}

// Copies the picked rows of one value to the start of another, each run of adjacent rows at once.
void gather(Commands& commands, const Pipeline* copy, const Value& from, std::span<const uint32_t> picked,
            const Value& to) {
  for (size_t first = 0, end = 1; first < picked.size(); first = end++) {
    while (end < picked.size() && picked[end] == picked[end - 1] + 1) ++end;
    commands.copy(copy, from.rows(picked[first], end - first), to.rows(first, end - first));
  }
}

}  // namespace

Program::Program(const Adapter& adapter, PipelineSets& pipelines, sdk::Graph graph, const aprh_limits& limits)
    : adapter_(adapter),
      graph_(std::move(graph)),
      limits_(tightened(limits)),
      plan_(graph_, stride_of, {.head_norms = true, .norm_addends = true, .around_delta = true}),
      tile_rows_(attention_tile_rows(limits_, adapter_)),
      device_memory_(adapter_, Location::kDevice),
      host_memory_(adapter_, Location::kHost),
      weights_(adapter_, device_memory_),
      cache_(graph_, limits_, adapter_, device_memory_),
      pipelines_(pipelines.try_emplace(cache_.bank_count(), cache_.bank_count()).first->second),
      copy_(pipelines_.request(Shader::kCopy)),
      batch_(limits_, graph_.largest_window() != 0, tile_rows_, device_memory_, host_memory_),
      results_(graph_.vocabulary_size(), limits_.max_outputs, pipelines_, device_memory_, host_memory_) {
  reserve_values();
  make_operations();
  const uint64_t half_bytes = std::max(
      {std::min(kStagingBytes, weights_.bytes()), weights_.largest_unit_bytes(), cache_.page_bytes()});
  staging_ = host_memory_.reserve(2 * round_up(half_bytes, 16), "staging");
}

uint64_t Program::needed_bytes() const {
  return device_memory_.bytes() + (shares_host_memory() ? host_memory_.bytes() : 0);
}

aprh_cost Program::cost() const {
  aprh_cost cost = {.weight_bytes = weights_.bytes(),
                    .working_bytes = needed_bytes() - weights_.bytes() + kSpareBytes,
                    .free_bytes = adapter_.available_bytes()};
  cache_.describe(adapter_, cost);
  // A small card is busy with fewer rows, and its longer steps would keep a new request waiting.
  if (adapter_.matrices && !limits_.reproducible)
    cost.preferred_rows =
        std::min(std::bit_floor(adapter_.processor_count * kProcessorRows), kMostPreferredRows);
  if (shares_host_memory())
    cost.free_bytes = std::min(cost.free_bytes, sdk::FreeMemory::for_planning().bytes);
  return cost;
}

void Program::load(std::shared_ptr<Context> context) {
  context_ = std::move(context);
  const auto timed = [](std::string_view what, const auto& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    sdk::debug("vulkan: ", what, " took ",
               (std::chrono::steady_clock::now() - start) / std::chrono::milliseconds(1), " ms");
  };
  timed("allocating", [&] { allocate(); });
  thread_count_ = limits_.thread_count != 0 ? limits_.thread_count : sdk::available_threads();
  timed("compiling shaders", [&] { pipelines_.create(context_->device, thread_count_); });
  // What passes a limit of the device shows now, and not in some step.
  for (const Shape& shape : batch_.extreme_shapes()) record(shape);
  for (Angles& angles : angles_) {
    for (const uint32_t weight : angles.rope->weights)
      angles.frequencies.push_back(graph_.weights[weight].decode());
  }
  timed("packing and uploading", [&] { weights_.upload(*transfer_, thread_count_); });
}

void Program::reserve_values() {
  values_.resize(plan_.widths.size());
  std::map<size_t, Value> by_offset;
  for (const Stage& stage : plan_.stages) {
    for (const ValueId id : stage.outputs) {
      if (id == plan_.logits) continue;
      Value& value = stage.kind == Stage::Kind::kAngles ? values_[id] : by_offset[plan_.offsets[id]];
      if (value.stride == 0)
        value = device_memory_.reserve_value(limits_.max_rows, plan_.widths[id], "activations");
      values_[id] = value;
    }
  }
  values_[plan_.logits] = results_.logits();
  for (const ValueId id : plan_.carried) {
    gathered_.push_back(device_memory_.reserve_value(limits_.max_outputs, plan_.widths[id], "activations"));
  }
}

void Program::make_operations() {
  Workshop workshop = {graph_,   plan_.widths, limits_, adapter_,  device_memory_,
                       weights_, pipelines_,   cache_,  tile_rows_};
  for (size_t index = 0; index < plan_.stages.size(); ++index)
    operations_.push_back(make_operation(index, workshop));
}

Operation Program::make_operation(size_t index, Workshop& workshop) {
  const Stage& stage = plan_.stages[index];
  switch (stage.kind) {
    case Stage::Kind::kLookup: return make_lookup(stage, batch_.host_region(), workshop);
    case Stage::Kind::kNorm: return make_norm(stage, workshop);
    case Stage::Kind::kAngles: return make_angles(index);
    case Stage::Kind::kRope: return make_rope(stage, workshop);
    case Stage::Kind::kCombine: return make_combine(stage, workshop);
    case Stage::Kind::kMultiply: return make_products(index, workshop);
    case Stage::Kind::kStore: return make_store(plan_, index, workshop);
    case Stage::Kind::kAttend: return make_attend(plan_, index, workshop);
    case Stage::Kind::kExperts: return make_products(index, workshop);
    case Stage::Kind::kConvolve: return make_convolve(stage, workshop);
    case Stage::Kind::kDelta: return make_delta(stage, workshop);
  }
  sdk::fail(sdk::Status::kCannotLoad, "the plan has a stage that no shader computes");
}

// Few rows go through dot products, and more through tiles.
Operation Program::make_products(size_t index, Workshop& workshop) {
  const Stage& stage = plan_.stages[index];
  const bool has_experts = stage.kind == Stage::Kind::kExperts;
  Operation dots =
      has_experts ? make_dot_experts(stage, workshop) : make_dot_products(plan_, index, workshop);
  uint32_t most_rows = adapter_.matrices ? kDotRows : kMostUntiledRows;
  if (has_experts) {
    // An expert's tile pays once it has a few rows.
    const uint32_t expert_rows = adapter_.matrices ? 2 : 4;
    most_rows = expert_rows * std::max(graph_.input_width(*stage.node, 1) / stage.node->top_k, 4U);
  }
  if (limits_.reproducible || limits_.max_rows <= most_rows) return dots;
  return
      [most_rows, dots, tiles = has_experts ? make_experts(stage, workshop) : make_multiply(stage, workshop)](
          const Pass& pass) { (pass.rows.count <= most_rows ? dots : tiles)(pass); };
}

// The table has memory of its own, so it can be copied with the batch, before anything waits for it.
Operation Program::make_angles(size_t index) {
  const Stage& stage = plan_.stages[index];
  const ValueId id = stage.outputs[0];
  const Value host = host_memory_.reserve_value(limits_.max_rows, plan_.widths[id], "RoPE angles");
  angles_.push_back({index >= plan_.first_output_stage, stage.node, {}, host, values_[id]});
  return [](const Pass&) {};
}

void Program::record_upload(Commands& commands, const Shape& shape) const {
  const uint64_t bytes = batch_.used_bytes(shape);
  commands.copy(copy_, batch_.host_region().part(0, bytes), batch_.region().part(0, bytes));
  for (const Angles& angles : angles_) {
    const uint32_t count = (angles.is_for_wanted_rows ? shape.wanted : shape.all).count;
    commands.copy(copy_, angles.host.rows(0, count), angles.device.rows(0, count));
  }
}

void Program::allocate() {
  const uint64_t needed = needed_bytes();
  const uint64_t available = adapter_.available_bytes();
  const std::string summary =
      sdk::concat("the model needs ", needed, " bytes of device memory (weights ", weights_.bytes(),
                  ", cache ", cache_.bytes(), "), and ", available, " are available");
  if (needed > available) sdk::fail(sdk::Status::kBackendUnavailable, summary);
  sdk::debug("vulkan: ", summary);

  // The padding of values must be zeros, and no shader writes anything else there.
  sdk::with_subject(summary, [&] {
    Commands commands(context_->device);
    for (const Region& buffer : device_memory_.allocate(context_->device)) commands.clear(buffer);
    for (const Region& buffer : host_memory_.allocate(context_->device))
      std::memset(buffer.as<std::byte>(), 0, buffer.bytes);
    commands.run();
  });
  transfer_ = std::make_unique<Transfer>(context_->device, staging_);
}

void Program::write_angles(const aprh_batch& batch) const {
  constexpr uint32_t kLeastThreadedRows = 128;
  for (const Angles& angles : angles_) {
    const uint32_t count = angles.is_for_wanted_rows ? batch.output_count : batch.row_count;
    sdk::parallel_for(count, count < kLeastThreadedRows ? 1 : thread_count_, [&](uint64_t index) {
      const uint32_t row = angles.is_for_wanted_rows ? batch.output_rows[index] : index;
      const std::vector<float>& frequencies = angles.frequencies[backends::frequencies_for(
          *angles.rope, batch.long_sequences, batch.sequences[row])];
      const auto position = static_cast<float>(batch.positions[row]);
      float* out = angles.host.rows(index, 1).as<float>();
      for (size_t i = 0; i < frequencies.size(); ++i) {
        const double angle = position * frequencies[i];
        out[i] = std::cos(angle) * angles.rope->gain;
        out[frequencies.size() + i] = std::sin(angle) * angles.rope->gain;
      }
    });
  }
}

Commands Program::record(const Shape& shape) {
  Commands commands(context_->device);
  if (adapter_.is_profiled) commands.time(profile_, shape.all.count);
  record_upload(commands, shape);
  const Pass all = {commands, adapter_, shape.all, shape.context_pages, batch_.region(), values_};
  for (size_t index = 0; index < plan_.first_output_stage; ++index) operations_[index](all);
  if (shape.wanted.count == 0) return commands;

  Pass wanted = {commands, adapter_, shape.wanted, shape.context_pages, batch_.region(), values_};
  for (size_t i = 0; !shape.output_rows.empty() && i < gathered_.size(); ++i) {
    gather(commands, copy_, values_[plan_.carried[i]], shape.output_rows, gathered_[i]);
    wanted.values[plan_.carried[i]] = gathered_[i];
  }
  for (size_t index = plan_.first_output_stage; index < operations_.size(); ++index)
    operations_[index](wanted);
  results_.record(wanted, shape.top_count);
  return commands;
}

Commands& Program::commands_for(const Shape& shape) {
  const auto found = std::ranges::find(recordings_, shape, &Recording::shape);
  if (found != recordings_.end()) {
    recordings_.splice(recordings_.begin(), recordings_, found);
  } else {
    if (recordings_.size() == kMostRecordings) recordings_.pop_back();
    recordings_.push_front({shape, record(shape)});
  }
  return recordings_.front().commands;
}

// The commands of `record` for a batch whose rows are all wanted, a stage at a time.
void Program::observe(const Shape& shape, const aprh_value_sink& sink) {
  std::vector<float> floats;
  for (size_t index = 0; index < operations_.size(); ++index) {
    Commands commands(context_->device);
    if (index == 0) record_upload(commands, shape);
    const Pass pass = {commands, adapter_, shape.all, shape.context_pages, batch_.region(), values_};
    operations_[index](pass);
    if (index + 1 == operations_.size()) results_.record(pass, shape.top_count);
    commands.run();
    for (const ValueId id : plan_.stages[index].outputs) {
      if (id >= graph_.nodes.size()) continue;
      floats.resize(size_t{shape.all.count} * values_[id].stride);
      transfer_->download(values_[id].rows(0, shape.all.count), floats.data());
      sink.append(sink.context, id, floats.data(), values_[id].stride);
    }
  }
}

void Program::step(const aprh_batch& batch, const aprh_output& output) {
  Shape shape = batch_.write(batch);
  shape.top_count = Results::device_top_count(output.top_count);
  write_angles(batch);
  if (output.values != nullptr) {
    observe(shape, *output.values);
  } else {
    commands_for(shape).run();
  }
  results_.deliver(batch.output_count, output);
}

void Program::read_cache(sdk::CacheKind kind, uint32_t place, uint32_t token_count, float* out) {
  cache_.read(*transfer_, kind, place, token_count, out);
}

void Program::write_cache(sdk::CacheKind kind, uint32_t place, uint32_t token_count, const float* in) {
  cache_.write(*transfer_, kind, place, token_count, in);
}

}  // namespace aprhost::vulkan

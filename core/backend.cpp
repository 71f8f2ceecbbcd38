#include "core/backend.hpp"

#include <algorithm>
#include <cassert>
#include <limits>

#include "core/open_backend.hpp"

namespace aprhost::core {
namespace {

using sdk::fail;
using sdk::Status;

// The rows of the shortest table that `op` indexes.
uint64_t table_rows(const sdk::Graph& graph, sdk::Op op) {
  uint64_t rows = std::numeric_limits<int32_t>::max();
  for (const sdk::Node& node : graph.nodes) {
    if (node.op == op) rows = std::min(rows, graph.weight(node, 0).row_count());
  }
  return rows;
}

// A backend may read tables and experts only when a token needs them. Reading a tensor's last row completes
// its check, so a damaged model is refused now and not in the middle of a reply.
void check_lazy_weights(const sdk::Graph& graph) {
  std::vector<std::byte> scratch;
  for (const sdk::Node& node : graph.nodes) {
    if (node.op != sdk::Op::kEmbed && node.op != sdk::Op::kEmbedPosition && node.op != sdk::Op::kExperts)
      continue;
    for (const uint32_t index : node.weights)
      graph.weights[index].rows(graph.weights[index].row_count() - 1, 1, scratch);
  }
}

void require_within(std::string_view what, uint64_t count, uint64_t limit) {
  if (count > limit)
    fail(Status::kInferenceFailed, "a call needs ", count, ' ', what, "; the limit is ", limit);
}

}  // namespace

void Batch::clear() {
  tokens_.clear();
  positions_.clear();
  sequences_.clear();
  page_tables_.clear();
  output_rows_.clear();
  window_tables_.clear();
  start_states_.clear();
  end_states_.clear();
  long_sequences_.clear();
}

void Batch::add(std::span<const int32_t> tokens, uint32_t first_position, const Places& places,
                uint32_t output_count) {
  if (tokens.empty()) return;
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (tokens.size() - i <= output_count) output_rows_.push_back(tokens_.size());
    tokens_.push_back(tokens[i]);
    positions_.push_back(first_position + i);
    sequences_.push_back(page_tables_.size());
    const size_t left = tokens.size() - i;
    end_states_.push_back(left <= places.end_states.size() ? places.end_states.last(left)[0] : APRH_NO_STATE);
  }
  page_tables_.push_back({places.pages.data(), places.pages.size()});
  window_tables_.push_back({places.window_pages.data(), places.window_pages.size()});
  start_states_.push_back(places.start_state);
  long_sequences_.push_back(places.is_long ? 1 : 0);
}

aprh_batch Batch::to_abi() const {
  return {.struct_size = sizeof(aprh_batch),
          .row_count = static_cast<uint32_t>(tokens_.size()),
          .tokens = tokens_.data(),
          .positions = positions_.data(),
          .sequences = sequences_.data(),
          .page_tables = page_tables_.data(),
          .output_rows = output_rows_.data(),
          .sequence_count = static_cast<uint32_t>(page_tables_.size()),
          .output_count = static_cast<uint32_t>(output_rows_.size()),
          .window_tables = window_tables_.data(),
          .start_states = start_states_.data(),
          .end_states = end_states_.data(),
          .long_sequences = long_sequences_.data()};
}

const PluginManifest& find_backend(const Registry& registry, std::string_view name) {
  const std::string_view id = name.substr(0, name.find(':'));
  for (const PluginManifest* plugin : registry.of_kind("backend")) {
    if (plugin->id == id) return *plugin;
  }
  fail(Status::kBackendUnavailable, "there is no backend '", id, "' (",
       registry.describe_installed("backend"), ")");
}

std::vector<sdk::Device> list_devices(const PluginManifest& backend) {
  const auto& api = Registry::load<aprh_backend_api>(backend, APRH_BACKEND_ID);
  if (api.list_devices == nullptr) return {sdk::Device()};
  std::vector<sdk::Device> devices;
  aprh_device_sink sink = {
      &devices, [](void* context, const aprh_device* theirs) {
        const aprh_device device = sdk::complete(theirs);
        sdk::unwrap<std::vector<sdk::Device>>(context).push_back(
            {device.kind, std::string(sdk::view(device.name)), std::string(sdk::view(device.description)),
             device.memory_bytes, std::string(sdk::view(device.driver)), device.flags});
      }};
  sdk::call(api.list_devices, &sink);
  return devices;
}

Program::Program(const Registry& registry, std::string_view name, sdk::Graph graph, aprh_limits limits,
                 const MemoryCost& cost)
    : graph_(std::move(graph)),
      limits_(limits),
      cost_(cost),
      token_limit_(table_rows(graph_.graph(), sdk::Op::kEmbed)),
      has_windows_(graph_.graph().largest_window() != 0),
      has_states_(graph_.graph().cache_values(sdk::CacheKind::kState) != 0),
      backend_id_(name.substr(0, name.find(':'))) {
  limits_.struct_size = sizeof limits_;
  limits_.max_positions =
      std::min<uint64_t>(limits_.max_positions, table_rows(graph_.graph(), sdk::Op::kEmbedPosition));

  OpenBackend opened(registry, name);
  api_ = opened.api;
  device_description_ = opened.description;
  backend_ = std::move(opened.handle);

  aprh_program* program = nullptr;
  sdk::with_subject(sdk::concat("backend '", name, "'"),
                    [&] { sdk::call(api_->compile, backend_.get(), graph_.get(), &limits_, &program); });
  program_ = {program, api_->destroy};
  check_lazy_weights(graph_.graph());
}

void Program::step(const Batch& batch, std::span<float> logits, const Observer& observer) {
  assert(logits.size() >= batch.output_count() * vocabulary_size());
  assert(!observer || batch.output_count() == batch.row_count());
  auto observe = [&](uint32_t node, const float* values, uint64_t row_stride) {
    if (node >= graph().nodes.size()) return;
    const size_t width = graph().nodes[node].width;
    std::vector<float> dense(batch.row_count() * width);
    for (size_t row = 0; row < batch.row_count(); ++row)
      std::copy_n(values + row * row_stride, width, &dense[row * width]);
    observer(node, dense);
  };
  aprh_value_sink sink = {&observe,
                          [](void* context, uint32_t node, const float* values, uint64_t row_stride) {
                            sdk::unwrap<decltype(observe)>(context)(node, values, row_stride);
                          }};
  step(batch,
       {.struct_size = sizeof(aprh_output), .logits = logits.data(), .values = observer ? &sink : nullptr});
}

void Program::step(const Batch& batch, uint32_t top_count, std::span<aprh_candidate> top) {
  assert(top_count >= 1 && top_count <= vocabulary_size() && top.size() >= batch.output_count() * top_count);
  step(batch, {.struct_size = sizeof(aprh_output), .top_count = top_count, .top = top.data()});
}

void Program::step(const Batch& batch, const aprh_output& output) {
  aprh_batch abi = batch.to_abi();
  if (!has_windows_) abi.window_tables = nullptr;
  if (!has_states_) abi.start_states = abi.end_states = nullptr;
  check(abi);
  if (abi.row_count != 0) sdk::call(api_->step, program_.get(), &abi, &output);
}

std::vector<float> Program::read_cache(sdk::CacheKind kind, uint32_t place, uint32_t token_count) {
  if (api_->read_cache == nullptr) fail(Status::kFailed, "it cannot hand out its cache");
  std::vector<float> values(cache_values(kind, place, token_count));
  sdk::call(api_->read_cache, program_.get(), static_cast<uint32_t>(kind), place, token_count, values.data());
  return values;
}

void Program::write_cache(sdk::CacheKind kind, uint32_t place, uint32_t token_count,
                          std::span<const float> values) {
  if (api_->write_cache == nullptr) fail(Status::kFailed, "it cannot take in a cache");
  if (values.size() != cache_values(kind, place, token_count))
    fail(Status::kFailed, "the cache is from another graph");
  sdk::call(api_->write_cache, program_.get(), static_cast<uint32_t>(kind), place, token_count,
            values.data());
}

size_t Program::cache_values(sdk::CacheKind kind, uint32_t place, uint32_t token_count) const {
  assert(kind != sdk::CacheKind::kState || token_count == 1);
  require_within("places in the cache", place + uint64_t{1}, sdk::place_count(limits_, kind));
  require_within("positions of a page", token_count, sdk::kPageTokens);
  return graph().cache_values(kind) * token_count;
}

void Program::check(const aprh_batch& batch) const {
  require_within("rows", batch.row_count, limits_.max_rows);
  require_within("rows of logits", batch.output_count, limits_.max_outputs);
  require_within("sequences", batch.sequence_count, limits_.max_sequences);
  for (uint32_t row = 0; row < batch.row_count; ++row) {
    if (static_cast<uint32_t>(batch.tokens[row]) >= token_limit_) {
      fail(Status::kInferenceFailed, "token id ", batch.tokens[row], " is outside the model's ", token_limit_,
           " embeddings");
    }
  }
  check_pages(batch, batch.page_tables, limits_.page_count);
  if (has_windows_) check_pages(batch, batch.window_tables, limits_.window_page_count);
  if (has_states_) check_states(batch);
}

void Program::check_pages(const aprh_batch& batch, const aprh_page_table* tables, uint32_t page_count) const {
  for (uint32_t row = 0; row < batch.row_count; ++row) {
    const uint64_t mapped = tables[batch.sequences[row]].page_count * sdk::kPageTokens;
    require_within("positions", batch.positions[row] + uint64_t{1},
                   std::min<uint64_t>(limits_.max_positions, mapped));
  }
  for (const aprh_page_table& table : std::span(tables, batch.sequence_count)) {
    for (const uint64_t page : std::span(table.pages, table.page_count))
      require_within("pages", page + 1, page_count);
  }
}

void Program::check_states(const aprh_batch& batch) const {
  const auto require_slot = [&](uint64_t slot) {
    require_within("state slots", slot + 1, limits_.state_count);
  };
  for (uint32_t row = 0; row < batch.row_count; ++row) {
    const uint32_t sequence = batch.sequences[row];
    const bool is_first = row == 0 || batch.sequences[row - 1] != sequence;
    const bool is_last = row + 1 == batch.row_count || batch.sequences[row + 1] != sequence;
    if (is_first && batch.positions[row] != 0) require_slot(batch.start_states[sequence]);
    if (is_last || batch.end_states[row] != APRH_NO_STATE) require_slot(batch.end_states[row]);
  }
}

}  // namespace aprhost::core

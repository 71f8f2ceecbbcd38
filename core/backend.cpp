#include "core/backend.hpp"

#include <algorithm>
#include <cassert>
#include <limits>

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
}

void Batch::add(std::span<const int32_t> tokens, uint32_t first_position, std::span<const uint32_t> pages,
                uint32_t output_count) {
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (tokens.size() - i <= output_count) output_rows_.push_back(tokens_.size());
    tokens_.push_back(tokens[i]);
    positions_.push_back(first_position + i);
    sequences_.push_back(page_tables_.size());
  }
  if (!tokens.empty()) page_tables_.push_back({pages.data(), pages.size()});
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
          .output_count = static_cast<uint32_t>(output_rows_.size())};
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
  aprh_device_sink sink = {&devices, [](void* context, const aprh_device* device) {
                             sdk::unwrap<std::vector<sdk::Device>>(context).push_back(
                                 {device->kind, std::string(sdk::view(device->name)),
                                  std::string(sdk::view(device->description)), device->memory_bytes});
                           }};
  sdk::call(api.list_devices, &sink);
  return devices;
}

Program::Program(const Registry& registry, std::string_view name, sdk::Graph graph, aprh_limits limits)
    : graph_(std::move(graph)),
      limits_(limits),
      token_limit_(table_rows(graph_.graph(), sdk::Op::kEmbed)),
      backend_id_(name.substr(0, name.find(':'))) {
  limits_.struct_size = sizeof limits_;
  limits_.max_positions =
      std::min<uint64_t>(limits_.max_positions, table_rows(graph_.graph(), sdk::Op::kEmbedPosition));

  const PluginManifest& plugin = find_backend(registry, name);
  try {
    api_ = &Registry::load<aprh_backend_api>(plugin, APRH_BACKEND_ID);
    const std::string_view device = name.substr(std::min(backend_id_.size() + 1, name.size()));
    aprh_text_sink description = sdk::sink_into(device_description_);
    aprh_backend* backend = nullptr;
    sdk::call(api_->open, sdk::to_abi(device), &backend, &description);
    backend_ = {backend, api_->close};
  } catch (const sdk::Error& error) {
    fail(Status::kBackendUnavailable, "backend '", name, "' is unavailable: ", error.what());
  }

  aprh_program* program = nullptr;
  sdk::with_subject(sdk::concat("backend '", name, "'"),
                    [&] { sdk::call(api_->compile, backend_.get(), graph_.get(), &limits_, &program); });
  program_ = {program, api_->destroy};
}

void Program::step(const Batch& batch, std::span<float> logits) {
  assert(logits.size() >= batch.output_count() * vocabulary_size());
  step(batch, {.struct_size = sizeof(aprh_output), .logits = logits.data()});
}

void Program::step(const Batch& batch, uint32_t top_count, std::span<aprh_candidate> top) {
  assert(top_count >= 1 && top_count <= vocabulary_size() && top.size() >= batch.output_count() * top_count);
  step(batch, {.struct_size = sizeof(aprh_output), .top_count = top_count, .top = top.data()});
}

void Program::step(const Batch& batch, const aprh_output& output) {
  const aprh_batch abi = batch.to_abi();
  check(abi);
  if (abi.row_count != 0) sdk::call(api_->step, program_.get(), &abi, &output);
}

std::vector<float> Program::read_page(uint32_t page, uint32_t token_count) {
  if (api_->read_page == nullptr) fail(Status::kFailed, "it cannot hand out its cache");
  std::vector<float> values(page_values(page, token_count));
  sdk::call(api_->read_page, program_.get(), page, token_count, values.data());
  return values;
}

void Program::write_page(uint32_t page, uint32_t token_count, std::span<const float> values) {
  if (api_->write_page == nullptr) fail(Status::kFailed, "it cannot take in a cache");
  if (values.size() != page_values(page, token_count))
    fail(Status::kFailed, "the page is from another graph");
  sdk::call(api_->write_page, program_.get(), page, token_count, values.data());
}

size_t Program::page_values(uint32_t page, uint32_t token_count) const {
  require_within("pages", page + uint64_t{1}, limits_.page_count);
  require_within("positions of a page", token_count, sdk::kPageTokens);
  size_t count = 0;
  for (const sdk::Node& node : graph().nodes) {
    if (node.op == sdk::Op::kAttention) count += size_t{2} * token_count * graph().input_width(node, 1);
  }
  return count;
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
    const uint64_t mapped = batch.page_tables[batch.sequences[row]].page_count * sdk::kPageTokens;
    require_within("positions", batch.positions[row] + uint64_t{1},
                   std::min<uint64_t>(limits_.max_positions, mapped));
  }
  for (const aprh_page_table& table : std::span(batch.page_tables, batch.sequence_count)) {
    for (const uint64_t page : std::span(table.pages, table.page_count))
      require_within("pages", page + 1, limits_.page_count);
  }
}

}  // namespace aprhost::core

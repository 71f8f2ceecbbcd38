#include <algorithm>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <map>

#include "apps/cli/io.hpp"
#include "apps/cli/options/model_argument.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/mapped_file.hpp"
#include "aprhost/sdk/precision.hpp"
#include "libs/convert/pieces.hpp"
#include "libs/engine/cache/budget.hpp"
#include "libs/model/decoder.hpp"
#include "libs/model/facts.hpp"
#include "libs/model/network.hpp"
#include "libs/runtime/model.hpp"

namespace aprhost::app {
namespace {

using sdk::concat;
using sdk::Json;

constexpr uint64_t kShownElements = 8;
constexpr uint64_t kShownTextBytes = 72;
constexpr uint64_t kMiB = 1 << 20;

Json value_json(const sdk::Value& value, uint64_t element_limit) {
  if (value.is_array()) {
    Json elements = Json::array();
    for (uint64_t i = 0; i < std::min(value.size(), element_limit); ++i)
      elements.push_back(value_json(value[i], element_limit));
    return elements;
  }
  if (value.text()) return *value.text();
  if (value.flag()) return *value.flag();
  if (value.integer()) return *value.integer();
  if (value.number()) return *value.number();
  uint64_t large;  // A u64 past the signed range.
  std::memcpy(&large, value.abi().data, sizeof large);
  return large;
}

Json describe_metadata(const sdk::Metadata& metadata, bool full) {
  Json::object_t keys;
  for (const sdk::Metadata::Entry& entry : metadata) {
    Json item = {{"type", entry.value.type_name()}};
    if (entry.value.is_array() || entry.value.text()) item["length"] = entry.value.size();
    // These are payloads of up to megabytes, behind a version and a fingerprint.
    const bool opaque = !full && entry.key.starts_with("aprhost.") && entry.value.text();
    item["value"] = opaque ? Json(entry.value.text()->substr(0, kShownTextBytes))
                           : value_json(entry.value, full ? UINT64_MAX : kShownElements);
    keys.emplace_back(entry.key, std::move(item));
  }
  return keys;
}

Json describe_weights(const sdk::Container& container) {
  struct Sum {
    uint64_t tensors = 0;
    uint64_t values = 0;
    uint64_t bytes = 0;
  };
  std::map<std::string_view, Sum> sums;
  Sum all;
  for (const sdk::Tensor& tensor : container.tensors) {
    for (Sum* sum : {&all, &sums[tensor.type().name]}) {
      *sum = {sum->tensors + 1, sum->values + tensor.value_count(), sum->bytes + tensor.byte_count()};
    }
  }
  const auto describe = [](const Sum& sum) -> Json {
    return {{"tensors", sum.tensors},
            {"values", sum.values},
            {"bytes", sum.bytes},
            {"bits_per_weight", sum.values != 0 ? 8.0 * sum.bytes / sum.values : 0}};
  };
  Json weights = describe(all);
  weights["types"] = Json::object();
  for (const auto& sum : sums) weights["types"][std::string(sum.first)] = describe(sum.second);
  return weights;
}

// The keys, values and recurrent state of a sequence of this length, however a backend lays them out.
uint64_t stored_bytes(const sdk::Graph& graph, uint32_t token_count) {
  uint64_t bytes = 0;
  for (const sdk::Node& node : graph.nodes) {
    if (!graph.cache_kind(node)) continue;
    if (node.op != sdk::Op::kAttention) {
      bytes += graph.cache_values(node) * sizeof(float);
      continue;
    }
    const uint64_t kept = node.window != 0 ? std::min(token_count, node.window) : token_count;
    bytes += kept * graph.cache_values(node) *
             (sdk::needs_f32_cache(graph, node) ? sizeof(float) : sizeof(uint16_t));
  }
  return bytes;
}

// The least --cache-size that holds the context on the CPU, or null if that backend is missing or refuses.
Json cpu_budget_bytes(const core::Registry& registry, const sdk::Graph& graph, uint32_t token_count) {
  const engine::Workload workload{token_count};
  try {
    return engine::least_cache_bytes(
        graph, core::memory_cost(registry, "cpu", graph, engine::batch_limits(workload)), workload);
  } catch (const sdk::Error& error) {
    sdk::debug(error.what());
    return nullptr;
  }
}

// The weights that the CPU can compute with where they lie, or null likewise.
Json cpu_mappable_bytes(const core::Registry& registry, const sdk::Graph& graph) {
  aprh_limits limits = engine::batch_limits({1});
  limits.weights = APRH_WEIGHTS_MAPPED;
  try {
    return core::memory_cost(registry, "cpu", graph, limits).mapped_bytes;
  } catch (const sdk::Error&) {
    return nullptr;
  }
}

Json describe_network(const core::Registry& registry, const core::ModelFile& file) {
  const model::Network network = model::Network::read(file.container);
  const model::Settings& s = network.settings;
  Json facts = Json::object();
  for (const auto& size : model::network_facts(file).sizes) facts[size.first] = size.second;
  const uint32_t context_tokens = std::min(s.context_tokens, engine::kUsualContextTokens);
  const uint64_t weight_bytes = convert::byte_count(network.weights);
  const sdk::Graph graph = model::build_graph(network, context_tokens);
  const uint64_t cache_bytes = stored_bytes(graph, context_tokens);
  facts["memory"] = {{"weight_bytes", weight_bytes},
                     {"mappable_bytes", cpu_mappable_bytes(registry, graph)},
                     {"cache_bytes", cache_bytes},
                     {"context_tokens", context_tokens},
                     {"total_bytes", weight_bytes + cache_bytes},
                     {"cache_budget_bytes", cpu_budget_bytes(registry, graph, context_tokens)}};
  if (!network.left_out.empty()) facts["left_out"] = sdk::join(network.left_out);
  return facts;
}

Json describe_tokenizer(const tokenizer::Vocabulary& vocabulary) {
  Json templates = Json::array();
  for (const auto& named : vocabulary.chat_templates) templates.push_back(named.first);
  return {{"tokens", vocabulary.tokenizer.size()},
          {"fingerprint", vocabulary.fingerprint},
          {"special_tokens", vocabulary.special_tokens},
          {"stop_tokens", vocabulary.stop_tokens},
          {"chat_templates", templates}};
}

// A model that cannot run is still worth looking into, and the reason is part of the answer.
Json or_problem(const std::function<Json()>& describe) {
  try {
    return describe();
  } catch (const sdk::Error& error) {
    if (error.status() == sdk::Status::kNotFound) throw;
    return {{"problem", error.what()}};
  }
}

std::string hexdump(const std::string& path) {
  constexpr size_t kBytes = 256;
  if (std::filesystem::is_directory(path))
    sdk::fail(sdk::Status::kBadArgument, "--hexdump needs a file, and ", path, " is a folder");
  const std::string head(sdk::MappedFile::open(path)->content().substr(0, kBytes));
  std::string out;
  char cell[24];
  for (size_t offset = 0; offset < head.size(); offset += 16) {
    out.append(cell, std::snprintf(cell, sizeof cell, "%08zx ", offset));
    std::string letters;
    for (const unsigned char byte : head.substr(offset, 16)) {
      out.append(cell, std::snprintf(cell, sizeof cell, " %02x", byte));
      letters += byte >= ' ' && byte <= '~' ? static_cast<char>(byte) : '.';
    }
    out += concat(std::string(3 * (16 - letters.size()) + 2, ' '), letters, '\n');
  }
  return out;
}

std::string one_line(const Json& value, bool full = true) {
  std::string text = value.is_string()         ? value.get<std::string>()
                     : value.is_number_float() ? concat(value.get<double>())
                                               : value.dump(-1, ' ', false, Json::error_handler_t::replace);
  if (full || text.size() <= kShownTextBytes) return text;
  size_t end = kShownTextBytes;
  while (end > 0 && (text[end] & 0xC0) == 0x80) --end;
  return text.substr(0, end) + "...";
}

void print_summary(const Json& report) {
  Rows rows;
  for (const char* key : {"format", "dialect", "architecture"}) rows.push_back({key, one_line(report[key])});
  for (const char* part : {"network", "tokenizer"}) {
    for (const auto& item : report[part].items()) {
      if (item.key() != "memory") rows.push_back({concat(part, ' ', item.key()), one_line(item.value())});
    }
  }
  if (const Json memory = report["network"].value("memory", Json()); !memory.is_null()) {
    rows.push_back(
        {"memory needed",
         concat("about ", format_bytes(memory["total_bytes"]), ": ", format_bytes(memory["weight_bytes"]),
                " of weights, and ", format_bytes(memory["cache_bytes"]), " of keys, values and state for ",
                one_line(memory["context_tokens"]), " tokens")});
    if (const Json& mappable = memory["mappable_bytes"]; !mappable.is_null())
      rows.push_back({"if memory is short",
                      concat(format_bytes(mappable), " of the weights can stay in the file on the CPU")});
    if (const Json& budget = memory["cache_budget_bytes"]; !budget.is_null()) {
      // Rounded up, so that it can be copied.
      rows.push_back(
          {"cache budget", concat("--cache-size ", (budget.get<uint64_t>() + kMiB - 1) / kMiB, "MiB holds ",
                                  one_line(memory["context_tokens"]), " tokens on the CPU")});
    }
  }
  print_table(rows);
}

void print_report(const Json& report, bool full) {
  print_summary(report);
  Rows types = {{"type", "tensors", "values", "size", "bits per weight"}};
  const auto add_type = [&](const std::string& name, const Json& sum) {
    types.push_back({name, one_line(sum["tensors"]), one_line(sum["values"]), format_bytes(sum["bytes"]),
                     format_fixed(sum["bits_per_weight"], 2)});
  };
  for (const auto& type : report["weights"]["types"].items()) add_type(type.key(), type.value());
  add_type("all", report["weights"]);
  print_section("", types, {.has_header = true});

  Rows keys = {{"key", "type", "value"}};
  for (const auto& item : report["metadata"].items()) {
    const Json& entry = item.value();
    const bool array = entry["value"].is_array();
    keys.push_back(
        {item.key(),
         concat(one_line(entry["type"]), array ? concat(" (", one_line(entry["length"]), ')') : ""),
         one_line(entry["value"], full)});
  }
  for (const auto& asset : report["assets"].items())
    keys.push_back({asset.key(), "file", format_bytes(asset.value())});
  print_section("", keys, {.has_header = true});
  if (report.contains("hexdump")) print('\n' + report["hexdump"].get<std::string>());
}

sdk::Status inspect(const Invocation& invocation) {
  const runtime::Model opened(invocation.registry(),
                              open_model(invocation, invocation.operands()[0], Need::kWeights),
                              {.manifest = invocation.text("manifest")});
  const core::ModelFile& file = opened.file();
  Json report = {{"path", file.path},
                 {"format", file.format},
                 {"dialect", file.container.dialect},
                 {"architecture", model::network_facts(file).architecture},
                 {"network", or_problem([&] { return describe_network(opened.registry(), file); })},
                 {"tokenizer", or_problem([&] { return describe_tokenizer(opened.vocabulary()); })},
                 {"weights", describe_weights(file.container)},
                 {"metadata", describe_metadata(file.container.metadata, invocation.has("full"))},
                 {"assets", Json::object()}};
  for (const sdk::Asset& asset : file.container.assets) report["assets"][asset.name] = asset.content.size();
  if (invocation.has("hexdump")) report["hexdump"] = hexdump(file.path);
  invocation.has("json") ? print_json(report) : print_report(report, invocation.has("full"));
  return sdk::Status::kOk;
}

Command declare_inspect(std::string_view name, std::string_view summary, std::string_view example) {
  return {name,
          {"MODEL"},
          summary,
          Options{{"full", "", "show whole arrays and strings"},
                  {"hexdump", "", "show the file's first 256 bytes"},
                  {"json", "", "print the report as JSON"}} +
              model_options(),
          {example},
          inspect};
}

const Registration kInspect([] {
  return declare_inspect("inspect",
                         "Show a model's settings, tokenizer, types, metadata and the memory it needs",
                         "aprhost inspect model.gguf");
});

const Registration kRosettaInspect([] {
  return declare_inspect("rosetta inspect", "The same as inspect",
                         "aprhost rosetta inspect model.apr --hexdump");
});

}  // namespace
}  // namespace aprhost::app

#include <algorithm>

#include "apps/cli/io.hpp"
#include "apps/cli/options/model_argument.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "core/backend.hpp"
#include "core/checker.hpp"
#include "libs/model/facts.hpp"
#include "libs/probe/probe.hpp"
#include "libs/tokenizer/export.hpp"
#include "libs/tokenizer/reading.hpp"

namespace aprhost::app {
namespace {

using core::Verdict;

// Tokenizers stay closed here. A library of another kind is opened, to see whether it loads, and a backend
// must have a device.
Verdict judge_alone(const core::Registry& registry, const core::PluginManifest& plugin) {
  if (plugin.kind == "tokenizer")
    return {&plugin, true, sdk::concat("for a model that needs ", sdk::join(plugin.algorithms, " or "))};
  try {
    if (plugin.kind == "backend") probe::list_devices(registry, plugin);
    core::Registry::load(plugin, sdk::concat("aprhost.", plugin.kind, "/1"), sizeof(uint32_t));
    return {&plugin, true, plugin.description.empty() ? "it loads" : plugin.description};
  } catch (const sdk::Error& error) {
    return {&plugin, false, error.what()};
  }
}

// The checker's verdicts, after opening the one plugin that it permits.
std::vector<Verdict> judge_tokenizers(const Invocation& invocation, const core::ModelFile& file) {
  auto reading = tokenizer::Reading::of(file, model::network_facts(file), invocation.text("manifest"));
  const core::Checker checker(invocation.registry(), reading.manifest);
  std::vector<Verdict> verdicts(checker.verdicts().begin(), checker.verdicts().end());
  try {
    const auto description =
        std::make_shared<sdk::TokenizerDescription>(std::move(reading.definition.description));
    tokenizer::replay_probes(file.container, core::Tokenizer(checker.permit(), description));
  } catch (const sdk::Error& error) {
    const auto chosen = std::ranges::find(verdicts, true, &Verdict::usable);
    if (chosen == verdicts.end()) {
      sdk::warn(file.path, " cannot be loaded: no tokenizer plugin is usable for it");
    } else {
      *chosen = {chosen->plugin, false, error.what()};
    }
  }
  return verdicts;
}

std::vector<Verdict> judge(const Invocation& invocation) {
  std::optional<core::ModelFile> file;
  std::vector<Verdict> verdicts;
  if (!invocation.operands().empty()) {
    file = open_model(invocation, invocation.operands()[0], Need::kTokenizerOnly);
    verdicts = judge_tokenizers(invocation, *file);
  } else if (invocation.has("manifest")) {
    sdk::fail(sdk::Status::kBadArgument, "--manifest needs a MODEL");
  }
  for (const core::PluginManifest& plugin : invocation.registry().plugins()) {
    if (file && plugin.kind == "tokenizer") continue;
    Verdict& verdict = verdicts.emplace_back(judge_alone(invocation.registry(), plugin));
    if (file && plugin.kind == "format" && verdict.usable) {
      verdict.usable = plugin.id == file->format;
      verdict.reason =
          verdict.usable ? "it reads this model" : sdk::concat("the model's format is ", file->format);
    }
  }
  std::ranges::sort(verdicts, {}, [](const Verdict& v) { return std::tie(v.plugin->kind, v.plugin->id); });
  return verdicts;
}

// The devices that have a name, which is what --backend takes after the plugin's id.
std::vector<sdk::Device> devices_of(const Verdict& verdict) {
  if (!verdict.usable || verdict.plugin->kind != "backend") return {};
  std::vector<sdk::Device> devices = core::list_devices(*verdict.plugin);
  std::erase_if(devices, [](const sdk::Device& device) { return device.name.empty(); });
  for (sdk::Device& device : devices) device.name = sdk::concat(verdict.plugin->id, ':', device.name);
  return devices;
}

std::string kind_of(const sdk::Device& device) {
  return device.kind == APRH_DEVICE_GPU ? "gpu" : (device.kind == APRH_DEVICE_SOFTWARE ? "software" : "cpu");
}

void print_devices(const std::vector<Verdict>& verdicts) {
  Rows rows = {{"DEVICE", "KIND", "MEMORY", "NAME"}};
  for (const Verdict& verdict : verdicts) {
    for (const sdk::Device& device : devices_of(verdict)) {
      rows.push_back({device.name, kind_of(device), format_bytes(device.memory_bytes), device.description});
    }
  }
  if (rows.size() > 1) print_section("", rows, {.has_header = true});
}

sdk::Json verdicts_json(const std::vector<Verdict>& verdicts, std::span<const core::PluginProblem> problems) {
  sdk::Json json;
  json["plugins"] = json["devices"] = json["problems"] = sdk::Json::array();
  for (const Verdict& verdict : verdicts) {
    sdk::Json& entry = json["plugins"].emplace_back();
    entry["id"] = verdict.plugin->id;
    entry["kind"] = verdict.plugin->kind;
    entry["version"] = verdict.plugin->version;
    entry["description"] = verdict.plugin->description;
    entry["library"] = verdict.plugin->library_path;
    entry["usable"] = verdict.usable;
    entry["reason"] = verdict.reason;
    for (const sdk::Device& device : devices_of(verdict)) {
      json["devices"].push_back({{"name", device.name},
                                 {"kind", kind_of(device)},
                                 {"memory_bytes", device.memory_bytes},
                                 {"description", device.description}});
    }
  }
  for (const core::PluginProblem& problem : problems) {
    sdk::Json& entry = json["problems"].emplace_back();
    entry["path"] = problem.path;
    entry["reason"] = problem.reason;
  }
  return json;
}

sdk::Status list_plugins(const Invocation& invocation) {
  const core::Registry& registry = invocation.registry();
  const std::vector<Verdict> verdicts = judge(invocation);
  if (verdicts.empty()) sdk::warn("nothing can run: ", registry.describe_installed("format"));
  if (invocation.has("json")) {
    print_json(verdicts_json(verdicts, registry.problems()));
    return sdk::Status::kOk;
  }
  Rows rows = {{"PLUGIN", "KIND", "VERSION", "STATUS", "WHY"}};
  for (const Verdict& verdict : verdicts) {
    rows.push_back({verdict.plugin->id, verdict.plugin->kind, verdict.plugin->version,
                    verdict.usable ? "usable" : "refused", verdict.reason});
  }
  for (const core::PluginProblem& problem : registry.problems()) {
    rows.push_back({"-", "-", "-", "refused", sdk::concat(problem.path, ": ", problem.reason)});
  }
  print_table(rows, {.has_header = true});
  print_devices(verdicts);
  return sdk::Status::kOk;
}

const Registration kPlugins([] {
  return Command{.name = "plugins",
                 .operands = {"[MODEL]"},
                 .summary = "List the plugins, why each is usable or refused, and their devices",
                 .options = Options{{"json", "", "print JSON"}} + model_options(),
                 .examples = {"aprhost plugins", "aprhost plugins model.gguf"},
                 .run = list_plugins};
});

}  // namespace
}  // namespace aprhost::app

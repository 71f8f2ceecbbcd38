#include <algorithm>
#include <cctype>
#include <cstring>
#include <filesystem>
#include <map>
#include <set>

#include "apps/cli/child_process.hpp"
#include "apps/cli/io.hpp"
#include "apps/cli/options/conversion.hpp"
#include "apps/cli/options/model_argument.hpp"
#include "apps/cli/scratch_folder.hpp"
#include "apps/cli/signals.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/pieces.hpp"
#include "aprhost/sdk/text.hpp"
#include "core/plugin_folders.hpp"
#include "libs/conform/suite.hpp"

namespace aprhost::app {
namespace {

namespace fs = std::filesystem;
using sdk::concat;
using sdk::Json;
using sdk::Status;
using Lines = std::vector<std::string>;

constexpr size_t kMostDetails = 5;

std::string for_shell(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || (c != 0 && std::strchr("-_./:=,+@", c));
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  return concat('\'', sdk::replace_all(word, "'", "'\\''"), '\'');
}

std::string to_text(const conform::Result& result) {
  std::string outcome = "passed";
  Lines details;
  if (!result.faults().empty()) {
    outcome = "failed";
    details = result.faults();
  } else if (result.skipped) {
    outcome = "skipped";
    details = {*result.skipped};
  } else if (!result.refusals().empty()) {
    outcome = "refused";
    details = result.refusals();
  }
  if (const size_t count = details.size(); count > kMostDetails) {
    details.resize(kMostDetails);
    details.push_back(concat("and ", count - kMostDetails, " more"));
  }
  const Json json = {{"outcome", outcome},
                     {"details", details},
                     {"offered", result.offered_ops},
                     {"compiled", result.compiled_ops}};
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// The same search path, with DIR outranking the rest.
Invocation with_folder(const Invocation& given) {
  Invocation::Values values = {
      {"plugins", given.has("plugins") ? given.texts("plugins") : core::default_plugin_folders()},
      {"add-plugins", given.texts("add-plugins")}};
  values["add-plugins"].push_back(given.operands()[0]);
  return {{}, std::move(values)};
}

fs::path resolved(const fs::path& path) {
  std::error_code unreadable;
  const fs::path real = fs::weakly_canonical(path, unreadable);
  return unreadable ? fs::absolute(path) : real;
}

// The search path may spell the folder in another way, and the file may be a link into it or out of it.
bool lies_in(const fs::path& folder, const fs::path& path) {
  const auto is_inside = [start = (resolved(folder) / "").native()](const fs::path& other) {
    return (resolved(other) / "").native().starts_with(start);
  };
  return is_inside(path) || is_inside(fs::absolute(path).parent_path());
}

class SuiteRun {
 public:
  explicit SuiteRun(const Invocation& invocation)
      : given_(invocation),
        widened_(with_folder(invocation)),
        stages_(conversion_request(invocation).stages),
        timeout_seconds_(invocation.count("timeout", 1, 86400).value_or(600)),
        scratch_(fs::temp_directory_path()) {
    for (const std::string& name : given_.texts("model")) models_.push_back(open_model(widened_, name));
  }

  Json run() {
    const core::Registry& registry = widened_.registry();
    const auto is_ours = [&](const std::string& path) { return lies_in(given_.operands()[0], path); };
    std::vector<conform::Subject> subjects;
    for (const core::PluginManifest& plugin : registry.plugins()) {
      if (plugin.added && is_ours(plugin.path)) subjects.push_back(subject_for(plugin));
    }
    require_known_names(subjects);
    std::set<fs::path> reported;  // A folder that is on the search path too is scanned twice.
    for (const core::PluginProblem& problem : registry.problems()) {
      if (is_ours(problem.path) && !given_.has("only") && reported.insert(resolved(problem.path)).second)
        record(problem.path, "Loads", "failed", {problem.reason});
    }
    for (const conform::Subject& subject : subjects) check(subject);
    if (checks_.empty())
      sdk::fail(Status::kNotFound, given_.operands()[0], ": no .plugin.toml file lies in it");
    return {{"checks", checks_}, {"ops", ops_}, {"counts", counts_}};
  }

 private:
  bool is_chosen(const std::string& plugin, const std::string& check) const {
    return !given_.has("only") || std::ranges::any_of(given_.texts("only"), [&](const std::string& only) {
      return only == plugin || only == concat(plugin, '/', check);
    });
  }

  // A misspelt name beside a right one must not leave its checks out unnoticed.
  void require_known_names(const std::vector<conform::Subject>& subjects) const {
    std::set<std::string> names;
    for (const conform::Subject& subject : subjects) {
      names.insert(subject.plugin.id);
      for (const conform::Check& check : conform::checks_for(subject))
        names.insert(concat(subject.plugin.id, '/', check.name));
    }
    for (const std::string& only : given_.texts("only")) {
      if (names.contains(only)) continue;
      sdk::fail(Status::kBadArgument, "--only: ", given_.operands()[0], " has no plugin or check '", only,
                "'");
    }
  }

  conform::Subject subject_for(const core::PluginManifest& plugin) const {
    conform::Subject subject{plugin, widened_.registry(), given_.registry(), models_,
                             given_.text("manifest")};
    for (const convert::StageRequest& stage : stages_) {
      if (stage.id == plugin.id) subject.stage_options = stage.options;
    }
    subject.device = given_.text("device").value_or("");
    subject.always_rounds = given_.has("always-rounds");
    subject.scratch_folder = scratch_.path();
    return subject;
  }

  void check(const conform::Subject& subject) {
    const core::PluginManifest& plugin = subject.plugin;
    std::map<std::string, bool> compiled;
    for (const conform::Check& check : conform::checks_for(subject)) {
      if (!is_chosen(plugin.id, check.name)) continue;
      const Json result = result_of(check);
      record(plugin.id, check.name, result["outcome"], result["details"]);
      for (const std::string& op : result.value("offered", Lines())) compiled.emplace(op, false);
      for (const std::string& op : result.value("compiled", Lines())) compiled[op] = true;
      if (check.name == "Loads" && result["outcome"] != "passed") break;
    }
    if (compiled.empty()) return;
    Lines ops[2];
    for (const auto& op : compiled) ops[op.second].push_back(op.first);
    ops_[plugin.id] = {{"compiled", ops[1]}, {"refused", ops[0]}};
    if (!given_.has("json")) {
      print(concat("         ", sdk::printable(plugin.id), " compiled the ops: ", sdk::join(ops[1]),
                   ops[0].empty() ? "" : "; it refused: ", sdk::join(ops[0]), '\n'));
    }
  }

  // This process never runs the plugin, unless it reads a model's format, so each check starts afresh.
  Json result_of(const conform::Check& check) const {
    stop_if_signalled();
    const auto body = [&] { return to_text(check.run()); };
    if (given_.has("no-fork")) return sdk::parse_json(body());
    const ChildOutcome child = run_in_child(body, timeout_seconds_);
    if (child.result) return sdk::parse_json(*child.result);
    return {{"outcome", "failed"},
            {"details",
             Lines{concat(child.ending, child.output.empty() ? "" : ", after it wrote:\n", child.output)}}};
  }

  std::string command_for(const std::string& only) const {
    std::string line = concat("aprhost conform ", for_shell(given_.operands()[0]));
    for (const char* option : {"plugins", "add-plugins", "model", "manifest", "stage", "device", "timeout"}) {
      for (const std::string& value : given_.texts(option))
        line += concat(" --", option, ' ', for_shell(value));
    }
    return concat(line, given_.has("always-rounds") ? " --always-rounds" : "", " --only ", for_shell(only));
  }

  void record(const std::string& plugin, const std::string& check, const std::string& outcome,
              Lines details) {
    ++counts_[outcome];
    Json& entry = checks_.emplace_back(
        Json{{"plugin", plugin}, {"check", check}, {"outcome", outcome}, {"details", details}});
    if (outcome == "failed" && plugin.find('/') == std::string::npos) {
      const std::string command = command_for(concat(plugin, '/', check));
      entry["reproduce"] = command;
      details.push_back("to reproduce: " + command);
    }
    if (given_.has("json")) return;
    std::string text = concat(outcome == "failed" ? "FAILED" : outcome, std::string(9 - outcome.size(), ' '),
                              plugin, '/', check, '\n');
    for (const std::string& detail : details) text += concat("           ", detail, '\n');
    print(sdk::printable(text, "\n"));
  }

  const Invocation& given_;
  const Invocation widened_;
  const std::vector<convert::StageRequest> stages_;
  const unsigned timeout_seconds_;
  const ScratchFolder scratch_;
  std::vector<core::ModelFile> models_;
  Json checks_ = Json::array();
  Json ops_ = Json::object();
  std::map<std::string, size_t> counts_ = {{"failed", 0}, {"passed", 0}, {"refused", 0}, {"skipped", 0}};
};

Status check_plugins(const Invocation& invocation) {
  const std::string& folder = invocation.operands()[0];
  if (!fs::is_directory(folder)) sdk::fail(Status::kNotFound, folder, ": no such folder");
  const Json report = SuiteRun(invocation).run();
  const auto count = [&](const char* outcome) { return report["counts"][outcome].get<size_t>(); };
  if (invocation.has("json")) {
    print_json(report);
  } else {
    print(concat('\n', count("passed"), " passed, ", count("failed"), " failed, ", count("refused"),
                 " refused, ", count("skipped"), " skipped\n"));
  }
  if (count("failed") != 0) return Status::kCheckFailed;
  if (count("skipped") == report["checks"].size()) sdk::fail(Status::kCheckFailed, "no check could run");
  return Status::kOk;
}

const Registration kConform([] {
  return Command{
      .name = "conform",
      .operands = {"DIR"},
      .summary = "Check the plugins in a folder against the contracts of the SDK",
      .options =
          Options{{"model", "MODEL", "a model with which to check a tokenizer, a stage or a format", true},
                  {"stage", "NAME:KEY=VALUE,...", "the options with which a stage is checked", true},
                  {"device", "NAME", "the device on which backends are checked"},
                  {"always-rounds", "", "let backends round to 16 bits in reproducible programs too"},
                  {"only", "PLUGIN[/CHECK]", "run only this", true},
                  {"timeout", "SECONDS", "fail a check that takes longer (default 600)"},
                  {"no-fork", "", "run the checks in this process, for a debugger"},
                  {"json", "", "print JSON"}} +
          model_options(),
      .examples = {"aprhost conform build/plugins", "aprhost conform build/plugins --model model.gguf"},
      .run = check_plugins};
});

}  // namespace
}  // namespace aprhost::app

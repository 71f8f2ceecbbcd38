#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <ctime>

#include "apps/cli/command_line.hpp"
#include "apps/cli/io.hpp"
#include "apps/cli/options/compute.hpp"
#include "apps/cli/options/conversion.hpp"
#include "apps/cli/options/model_argument.hpp"
#include "apps/cli/options/specimen.hpp"
#include "apps/cli/signals.hpp"
#include "aprhost/sdk/json.hpp"
#include "libs/diagnose/matrix.hpp"
#include "libs/hub/reference.hpp"

namespace aprhost::app {
namespace {

using diagnose::Outcome;
using sdk::concat;
using sdk::Json;
using sdk::Status;

constexpr double kLargestFigure = 1e9;
constexpr const char* kFormats[] = {"gguf", "safetensors", "apr"};

struct Skip {
  std::string_view option;
  const char* gate;
  std::string_view help;
};

constexpr Skip kSkips[] = {
    {"skip-contract", "integrity", "skip integrity: checksums, hashes and finite weights"},
    {"skip-tokenizer", "tokenizer", "skip tokenizer"},
    {"skip-metadata", "stop_token", "skip stop_token"},
    {"skip-reference", "reference_parity", "skip reference_parity, which is slow for a large model"},
    {"skip-activations", "activations", "skip activations"},
    {"skip-format-parity", "format_parity", "skip format_parity"},
    {"skip-perplexity", "perplexity", "skip perplexity"},
    {"skip-golden", "golden_output", "skip golden_output"},
    {"skip-throughput", "throughput", "skip throughput"},
    {"skip-ollama", "ollama_parity", "skip ollama_parity, and contact no Ollama"},
    {"skip-gpu-speedup", "gpu_speedup", "skip gpu_speedup"},
};

Options gate_options() {
  return {{"assert-tps", "N", "the least tokens a second (10 for GGUF, 1 for other formats)"},
          {"iterations", "N", "timed runs (10)"},
          {"warmup", "N", "runs before those (3)"},
          {"max-tokens,n", "N", "the length of each (32)"},
          {"assert-gpu-speedup", "N", "the least speed of a GPU over the CPU's (2)"},
          {"assert-speedup", "N", "the least speed over Ollama's (0.4)"},
          {"ollama-model", "NAME", "Ollama's name for the model (default: one of its architecture and size)"},
          {"previous-report", "FILE", "the JSON of an earlier run, to compare speed with"},
          {"regression-threshold", "SHARE", "how much slower than that it may be (0.1)"},
          {"max-perplexity", "N", "the most perplexity on plain English (100)"},
          {"min-executed", "N", "fail unless this many gates ran"}};
}

Options matrix_options() {
  return {{"gguf-path", "MODEL", "with --matrix: the model as GGUF, in place of a conversion"},
          {"apr-path", "MODEL", "with --matrix: the model as APR"},
          {"work-dir", "DIR", "with --matrix: where to convert (TMPDIR, else /var/tmp)"}};
}

std::string variable_or(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

void read_previous_report(const std::string& path, diagnose::GateOptions& options) {
  const Json report = read_json(path);
  for (const Json& gate : report.is_object() ? report.value("gates", Json()) : Json()) {
    if (!gate.is_object() || gate.value("name", Json()) != "throughput") continue;
    const Json rate = gate.value("value", Json());
    if (!rate.is_number() || rate <= 0) continue;
    options.previous_rate = rate.get<double>();
    const Json conditions = gate.value("conditions", Json());
    for (const auto& item : conditions.items()) {
      if (item.value().is_string()) options.previous_conditions[item.key()] = item.value().get<std::string>();
    }
    return;
  }
  sdk::fail(Status::kMalformed, path, ": expected the JSON of a run of qa in which the throughput gate ran");
}

diagnose::GateOptions read_gate_options(const Invocation& invocation) {
  diagnose::GateOptions options{.backend = examined_backend(invocation),
                                .load = specimen_options(invocation)};
  for (const Skip& skip : kSkips) {
    if (invocation.has(skip.option)) options.skipped.insert(skip.gate);
  }
  const auto figure = [&](std::string_view option) { return invocation.number(option, 0, kLargestFigure); };
  options.most_perplexity = figure("max-perplexity").value_or(options.most_perplexity);
  options.warmup_count = invocation.count("warmup", 0, 1000).value_or(options.warmup_count);
  options.iteration_count = invocation.count("iterations", 1, 1000).value_or(options.iteration_count);
  options.max_tokens = invocation.count("max-tokens", 1, 1000).value_or(options.max_tokens);
  options.least_rate = figure("assert-tps");
  options.least_gpu_speedup = figure("assert-gpu-speedup").value_or(options.least_gpu_speedup);
  options.least_ollama_ratio = figure("assert-speedup").value_or(options.least_ollama_ratio);
  options.most_regression = invocation.number("regression-threshold", 0, 1).value_or(options.most_regression);
  options.ollama_host = variable_or("OLLAMA_HOST", "");
  options.ollama_model = invocation.text("ollama-model");
  if (const auto path = invocation.text("previous-report")) read_previous_report(*path, options);
  if (const auto path = invocation.text("safetensors-path")) {
    options.other_format = diagnose::Specimen::load(invocation.registry(), open_model(invocation, *path),
                                                    {.context_tokens = options.load.context_tokens});
  }
  return options;
}

// A skipped check has not passed.
Json describe_check(const std::string& name, Outcome outcome, const std::string& message) {
  return {{"name", name},
          {"outcome", convert::name_of(outcome)},
          {"passed", outcome == Outcome::kPassed},
          {"skipped", outcome == Outcome::kSkipped},
          {"message", message}};
}

// Each of these two adds to the report, or prints its tables, and returns what failed.
std::vector<std::string> qualify(const Invocation& invocation, Json& report) {
  refuse_options(invocation, matrix_options(), "needs --matrix");
  const uint64_t least_executed = invocation.count("min-executed", 0, 1000).value_or(0);
  diagnose::GateOptions options = read_gate_options(invocation);
  ProgressBar bar;
  options.progress = progress_on(bar);
  const std::vector<diagnose::Gate> gates =
      diagnose::run_gates(invocation.registry(), open_model(invocation, invocation.operands()[0]), options);

  Rows rows = {{"gate", "result", "detail"}};
  std::vector<std::string> failures;
  for (const diagnose::Gate& gate : gates) {
    rows.push_back({gate.name, convert::name_of(gate.outcome), gate.message});
    Json& entry = report["gates"].emplace_back(describe_check(gate.name, gate.outcome, gate.message));
    entry["duration_ms"] = static_cast<uint64_t>(1000 * gate.seconds);
    if (gate.value) entry["value"] = *gate.value;
    if (gate.threshold) entry["threshold"] = *gate.threshold;
    if (!gate.conditions.empty()) entry["conditions"] = gate.conditions;
    if (gate.outcome == Outcome::kFailed) failures.push_back(concat(gate.name, ": ", gate.message));
  }
  const size_t skipped = std::ranges::count(gates, Outcome::kSkipped, &diagnose::Gate::outcome);
  const size_t executed = gates.size() - skipped;
  report["summary"] =
      concat(executed - failures.size(), " passed, ", failures.size(), " failed, ", skipped, " skipped");
  if (executed < least_executed)
    failures.push_back(concat("only ", executed, " gates ran, and --min-executed is ", least_executed));
  if (!invocation.has("json")) print_table(rows, {.has_header = true});
  return failures;
}

std::string score(uint32_t passed, uint32_t failed, uint32_t skipped) {
  if (passed + failed == 0) return "skipped";
  return concat(passed, '/', passed + failed, skipped != 0 ? concat(", ", skipped, " skipped") : "");
}

void print_matrix(const std::vector<diagnose::MatrixCell>& cells) {
  Rows details = {{"backend", "format", "check", "points", "result", "detail"}};
  Rows grid = {{"backend"}};
  grid[0].insert(grid[0].end(), std::begin(kFormats), std::end(kFormats));
  const size_t backend_count = cells.size() / std::size(kFormats);
  for (size_t i = 0; i < cells.size(); ++i) {
    const diagnose::MatrixCell& cell = cells[i];
    if (i < backend_count) grid.push_back({cell.backend});
    const std::string points =
        score(cell.points(Outcome::kPassed), cell.points(Outcome::kFailed), cell.points(Outcome::kSkipped));
    grid[1 + i % backend_count].push_back(points);
    for (const diagnose::MatrixCheck& check : cell.checks) {
      // Where nothing ran, the first line says why.
      if (cell.checks[0].outcome != Outcome::kPassed && &check != cell.checks.data()) break;
      details.push_back({cell.backend, cell.format, check.name, concat(check.points),
                         convert::name_of(check.outcome), check.message});
    }
  }
  print_table(details, {.has_header = true});
  print_section("", grid, {.has_header = true});
}

std::vector<std::string> qualify_matrix(const Invocation& invocation, Json& report) {
  // The other skips leave out nothing that the matrix would do.
  const Options skips = {{"skip-golden"}, {"skip-throughput"}, {"skip-activations"}};
  refuse_options(invocation, gate_options() + skips, "sets a gate, and --matrix has fixed checks of its own");
  ProgressBar bar;
  diagnose::MatrixOptions options{
      .backend = examined_backend(invocation),
      .load = specimen_options(invocation),
      .formats = {std::begin(kFormats), std::end(kFormats)},
      .work_folder = invocation.text("work-dir").value_or(variable_or("TMPDIR", "/var/tmp")),
      .progress = progress_on(bar),
      .guard = [] { return std::make_shared<CleanStop>(); }};
  for (const std::string& format : options.formats) {
    const auto path = invocation.text(format + "-path");
    if (!path) continue;
    const core::ModelFile& file = options.files[format] = open_model(invocation, *path);
    if (file.format != format)
      sdk::fail(Status::kBadArgument, "--", format, "-path: the format of ", *path, " is ", file.format);
  }
  const std::vector<diagnose::MatrixCell> cells =
      diagnose::run_matrix(invocation.registry(), open_model(invocation, invocation.operands()[0]), options);

  std::vector<std::string> failures;
  std::map<Outcome, uint32_t> points;
  for (const diagnose::MatrixCell& cell : cells) {
    Json& entry = report["cells"].emplace_back(Json{{"backend", cell.backend},
                                                    {"format", cell.format},
                                                    {"points", cell.points(Outcome::kPassed)},
                                                    {"failed_points", cell.points(Outcome::kFailed)},
                                                    {"skipped_points", cell.points(Outcome::kSkipped)}});
    for (const diagnose::MatrixCheck& check : cell.checks) {
      entry["checks"].emplace_back(describe_check(check.name, check.outcome, check.message))["points"] =
          check.points;
      points[check.outcome] += check.points;
      if (check.outcome == Outcome::kFailed)
        failures.push_back(
            concat(check.name, " on ", cell.backend, " from ", cell.format, ": ", check.message));
    }
  }
  report["summary"] = score(points[Outcome::kPassed], points[Outcome::kFailed], points[Outcome::kSkipped]);
  if (!invocation.has("json")) print_matrix(cells);
  return failures;
}

std::string timestamp() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  char text[32];
  return {text, std::strftime(text, sizeof text, "%FT%TZ", ::gmtime_r(&now, &parts))};
}

Status qa(const Invocation& invocation) {
  const auto start = std::chrono::steady_clock::now();
  const std::string& operand = invocation.operands()[0];
  const std::string name = hub::Reference::is_one(operand) ? hub::without_secrets(operand) : operand;
  Json report = {{"model", name}, {"passed", false}, {"timestamp", timestamp()}};
  const std::vector<std::string> failures =
      invocation.has("matrix") ? qualify_matrix(invocation, report) : qualify(invocation, report);
  report["passed"] = failures.empty();
  report["total_duration_ms"] = (std::chrono::steady_clock::now() - start) / std::chrono::milliseconds(1);
  invocation.has("json") ? print_json(report)
                         : print_section("", {{failures.empty() ? "passed" : "failed", report["summary"]}});
  if (!failures.empty()) sdk::fail(Status::kCheckFailed, name, " failed: ", failures[0]);
  return Status::kOk;
}

const Registration kQa([] {
  Options skips;
  for (const Skip& skip : kSkips) skips.push_back({skip.option, "", skip.help});
  for (const char* name : {"skip-capability", "skip-ptx-parity", "skip-gpu-state"})
    skips.push_back({name, "", "accepted for apr's scripts; there is no such gate"});
  return Command{
      "qa",
      {"MODEL"},
      "Qualify a model: its file, tokenizer, backend, answers and speed",
      Options{{"matrix", "", "in place of the gates, score 15 points for each backend and format"},
              {"safetensors-path", "MODEL", "the model as SafeTensors, for format_parity or --matrix"},
              {"json", "", "print the report as JSON"}} +
          gate_options() + skips + matrix_options() + compute_options() + model_options(),
      {"aprhost qa model.gguf --skip-ollama", "aprhost qa model.gguf --matrix",
       "aprhost qa model.gguf --previous-report yesterday.json --json"},
      qa};
});

}  // namespace
}  // namespace aprhost::app

#include "libs/diagnose/matrix.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "aprhost/sdk/log.hpp"
#include "libs/convert/conversion.hpp"
#include "libs/diagnose/activations.hpp"
#include "libs/diagnose/recording.hpp"
#include "libs/probe/probe.hpp"

namespace aprhost::diagnose {
namespace {

using sdk::concat;
using sdk::Status;

constexpr double kLeastRate = 5;

// The file has no name any more when this returns. It stays open, so a kill leaves nothing behind.
core::ModelFile converted(const core::Registry& registry, const core::ModelFile& source,
                          const std::string& format, const MatrixOptions& options) {
  const std::shared_ptr<void> guard = options.guard();
  std::string folder = options.work_folder + "/aprhost-qa-XXXXXX";
  if (::mkdtemp(folder.data()) == nullptr) {
    sdk::fail(Status::kIoError, options.work_folder, ": ", std::generic_category().message(errno));
  }
  const std::shared_ptr<void> remover(nullptr, [&](void*) {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  });
  const std::string path = concat(folder, "/model.", format);
  sdk::inform("converting to ", format);
  convert::Conversion(registry, source, path, {.manifest_path = options.load.manifest_path})
      .run(options.progress);
  return core::ModelFile::open(registry, path);
}

// The checks of one cell, in order.
class Cell {
 public:
  Cell(const core::Registry& registry, const Specimen& specimen, const engine::BackendChoice& choice)
      : registry_(registry), specimen_(specimen), choice_(choice) {}

  Gate load() {
    if (!specimen_.network) return judged(false, specimen_.network_problem);
    if (!specimen_.vocabulary) return judged(false, specimen_.vocabulary_problem);
    program_ = specimen_.compile(choice_);
    try {
      answer();
    } catch (const NoRoom&) {
      generate(program_, specimen_.model, specimen_.sample_tokens(1), {.max_tokens = 1});
    }
    return judged(true, program_->device_description());
  }

  Gate correct_output() {
    const std::string& fault = answer().fault;
    if (!fault.empty() || specimen_.vocabulary->chat_templates.empty()) {
      if (std::string why = why_no_chat(*program_, specimen_); !why.empty()) return skipped(std::move(why));
    }
    return verdict(answer().text, fault);
  }

  Gate no_garbage() { return verdict(greeting(), find_unclean(greeting())); }
  Gate no_artifacts() { return verdict(greeting(), find_artifact(greeting())); }

  Gate trace() {
    const Tokens prompt = specimen_.prompt("Hi");
    require_room(specimen_, prompt.size());
    const Activations activations = Activations::measure(*program_, prompt, 1);
    const std::string anomaly = activations.first_anomaly();
    return judged(anomaly.empty(), anomaly.empty()
                                       ? concat(activations.nodes.size(), " nodes are finite and in scale")
                                       : anomaly);
  }

  Gate performance() {
    if (device_kind(registry_, *program_, choice_) == APRH_DEVICE_SOFTWARE)
      return skipped("a software device");
    const Reply reply = whole_reply(program_, specimen_, specimen_.prompt("Count from 1 to 20."),
                                    {.max_tokens = 50, .ignore_stop_tokens = true});
    const double rate = reply.tokens.size() / reply.total_seconds;
    return judged(rate >= kLeastRate, concat(brief(rate), " tokens/s; at least ", kLeastRate));
  }

 private:
  const Answer& answer() {
    if (!answer_)
      answer_ = ask(program_, specimen_, {"What is 2+2? Answer with just the number.", {"4"}, 1, 10});
    return *answer_;
  }

  const std::string& greeting() {
    if (!greeting_)
      greeting_ = whole_reply(program_, specimen_, specimen_.prompt("Say hello."), {.max_tokens = 20}).text;
    return *greeting_;
  }

  static Gate verdict(const std::string& reply, const std::string& fault) {
    return judged(fault.empty(), concat(quote(reply), fault.empty() ? "" : ": ", fault));
  }

  const core::Registry& registry_;
  const Specimen& specimen_;
  const engine::BackendChoice& choice_;
  std::unique_ptr<core::Program> program_;
  std::optional<Answer> answer_;
  std::optional<std::string> greeting_;
};

struct CellCheck {
  const char* name;
  uint32_t points;
  Gate (Cell::*run)();
};

constexpr CellCheck kChecks[] = {
    {"model_load", 2, &Cell::load},       {"correct_output", 3, &Cell::correct_output},
    {"no_garbage", 3, &Cell::no_garbage}, {"no_bpe_artifacts", 2, &Cell::no_artifacts},
    {"trace_works", 2, &Cell::trace},     {"performance", 3, &Cell::performance},
};

// `settled` is the result of every check, if that is known without running any.
std::vector<MatrixCheck> run_checks(Cell cell, std::optional<Gate> settled) {
  std::vector<MatrixCheck> checks;
  for (const CellCheck& listing : kChecks) {
    Gate gate = settled.value_or(Gate());
    try {
      if (!settled) gate = (cell.*listing.run)();
    } catch (const NoRoom& no_room) {
      gate = skipped(no_room.reason);
    } catch (const sdk::Error& error) {
      gate = judged(false, error.what());
    }
    if (checks.empty() && gate.outcome == Outcome::kFailed)
      settled = judged(false, "the model does not load");
    checks.push_back({listing.name, listing.points, gate.outcome, gate.message});
  }
  return checks;
}

struct Column {
  engine::BackendChoice choice;
  std::optional<Gate> settled;
};

std::vector<Column> list_columns(const core::Registry& registry, const engine::BackendChoice& wanted) {
  if (!wanted.name.empty()) {
    core::list_devices(core::find_backend(registry, wanted.name));
    return {{wanted}};
  }
  std::vector<Column> columns;
  for (const core::PluginManifest* plugin : registry.of_kind("backend")) {
    if (!plugin->priority) continue;
    Column column{wanted};
    column.choice.name = plugin->id;
    bool is_gpu = false;
    try {
      is_gpu = probe::list_devices(registry, *plugin).at(0).kind == APRH_DEVICE_GPU;
    } catch (const sdk::Error& error) {
      column.settled = skipped(error.what());
    }
    if (is_gpu || !wanted.gpu_only) columns.push_back(column);
  }
  if (std::ranges::all_of(columns, [](const Column& column) { return column.settled.has_value(); })) {
    sdk::fail(Status::kBackendUnavailable, "there is no ", wanted.gpu_only ? "GPU" : "backend",
              " to qualify");
  }
  std::ranges::sort(columns, {}, [](const Column& column) { return column.choice.name; });
  return columns;
}

}  // namespace

uint32_t MatrixCell::points(Outcome outcome) const {
  uint32_t sum = 0;
  for (const MatrixCheck& check : checks) sum += check.outcome == outcome ? check.points : 0;
  return sum;
}

std::vector<MatrixCell> run_matrix(const core::Registry& registry, const core::ModelFile& file,
                                   const MatrixOptions& options) {
  const std::vector<Column> columns = list_columns(registry, options.backend);
  std::vector<MatrixCell> cells;
  for (const std::string& format : options.formats) {
    Specimen specimen{{registry, file}};
    LoadOptions load = options.load;
    if (format != file.format) load.manifest_path.reset();
    try {
      const bool is_given = options.files.contains(format);
      specimen = Specimen::load(
          registry,
          is_given ? options.files.at(format)
                   : (format == file.format ? file : converted(registry, file, format, options)),
          load);
    } catch (const sdk::Error& error) {
      if (error.status() == Status::kIoError || error.status() == Status::kBadArgument ||
          error.status() == Status::kNotFound)
        throw;
      specimen.network_problem = concat("the conversion failed: ", error.what());
    }
    for (const Column& column : columns) {
      cells.push_back(
          {column.choice.name, format, run_checks({registry, specimen, column.choice}, column.settled)});
      sdk::inform(column.choice.name, " from ", format, ": ", cells.back().points(Outcome::kPassed),
                  " points");
    }
  }
  return cells;
}

}  // namespace aprhost::diagnose

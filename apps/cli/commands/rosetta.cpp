// `rosetta chain` and `rosetta verify`. The other two are spellings of `convert` and `inspect`.
#include <cstdlib>
#include <filesystem>

#include "apps/cli/io.hpp"
#include "apps/cli/options/conversion.hpp"
#include "apps/cli/options/model_argument.hpp"
#include "apps/cli/scratch_folder.hpp"
#include "aprhost/sdk/entries.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/convert/compare.hpp"
#include "libs/model/mend.hpp"
#include "libs/model/network.hpp"

namespace aprhost::app {
namespace {

namespace fs = std::filesystem;
using sdk::concat;
using sdk::Status;

convert::Target target_named(const Invocation& invocation, const std::string& name) {
  const std::string id = sdk::lower_case(name);
  return convert::Target::for_format(invocation.registry(), id == "st" ? "safetensors" : id);
}

// Converts to each target in turn, into step_0, step_1, ... Returns the reports.
sdk::Json run_chain(const Invocation& invocation, core::ModelFile model, convert::Request request,
                    const std::vector<convert::Target>& targets, const fs::path& folder,
                    const std::optional<std::string>& last_dialect = {}) {
  sdk::Json reports = sdk::Json::array();
  for (size_t i = 0; i < targets.size(); ++i) {
    if (i != 0) model = core::ModelFile::open(invocation.registry(), reports.back()["output"]);
    if (i + 1 == targets.size()) request.dialect = last_dialect;
    reports.push_back(
        run_conversion(invocation, model, folder / concat("step_", i, targets[i].extension()), request));
    // The first output holds what these gave.
    request.stages.clear();
    request.manifest_path.reset();
  }
  return reports;
}

Status chain(const Invocation& invocation) {
  std::vector<convert::Target> targets;
  for (size_t i = 1; i < invocation.operands().size(); ++i)
    targets.push_back(target_named(invocation, invocation.operands()[i]));
  const convert::Request request = conversion_request(invocation);
  convert::require_known_stages(invocation.registry(), request);
  const core::ModelFile source =
      open_source(invocation, invocation.operands()[0], targets.front().dialects());
  if (targets.size() > 1 && targets.front().format() == source.format) targets.erase(targets.begin());

  const sdk::Json reports =
      run_chain(invocation, source, request, targets, invocation.text("work-dir").value_or("rosetta-work"));
  if (invocation.has("json")) {
    print_json({{"source", source.path}, {"output", reports.back()["output"]}, {"steps", reports}});
  } else {
    for (const sdk::Json& report : reports) print(describe_conversion(report));
  }
  return Status::kOk;
}

// Every conversion of a model that can run corrects it as loading does, so that is no difference.
void restate(sdk::Container& source) {
  try {
    model::Network::read(source);
    for (const std::string& note : model::mend(source)) sdk::inform("not counted as a difference: ", note);
  } catch (const sdk::Error& error) {
    if (error.status() != Status::kCannotLoad) throw;
  }
}

std::vector<std::string> compare(sdk::Container before, const sdk::Container& after) {
  restate(before);
  // These describe one file, and are written afresh.
  for (const sdk::Metadata::Entry& entry : sdk::Metadata(before.metadata)) {
    if (entry.key.starts_with(sdk::kEntryPrefix)) before.metadata.erase(entry.key);
  }
  ProgressBar bar;
  std::vector<std::string> lines = convert::compare_tensor_tables(before, after);
  for (const auto& more : {convert::compare_tensor_bytes(before, after, progress_on(bar)),
                           convert::compare_metadata(before, after)}) {
    lines.insert(lines.end(), more.begin(), more.end());
  }
  return lines;
}

Status verify(const Invocation& invocation) {
  invocation.number("tolerance", 0, 1e9);
  const convert::Target intermediate =
      target_named(invocation, invocation.text("intermediate").value_or("safetensors"));
  const core::ModelFile source = open_source(invocation, invocation.operands()[0], intermediate.dialects());
  convert::Request request = conversion_request(invocation);
  request.fidelity = request.fidelity.value_or(convert::Fidelity::kLossless);
  const ScratchFolder scratch(invocation.has("work-dir") ? fs::path(*invocation.text("work-dir"))
                                                         : fs::temp_directory_path());
  const sdk::Json reports =
      run_chain(invocation, source, request, {intermediate, target_named(invocation, source.format)},
                scratch.path(), source.container.dialect);
  const std::vector<std::string> differences = compare(
      source.container, core::ModelFile::open(invocation.registry(), reports.back()["output"]).container);

  if (invocation.has("json")) {
    print_json({{"source", source.path},
                {"intermediate", intermediate.format()},
                {"identical", differences.empty()},
                {"tensors", source.container.tensors.size()},
                {"bytes", convert::byte_count(source.container.tensors)},
                {"differences", differences}});
  } else if (differences.empty()) {
    print(concat("identical after the round trip through ", intermediate.format(), ": ",
                 source.container.tensors.size(), " tensors, ", source.container.metadata.size(), " keys, ",
                 source.container.assets.size(), " files\n"));
  } else {
    print(sdk::printable(sdk::join(differences, "\n"), "\n") + '\n');
  }
  if (!differences.empty())
    sdk::fail(Status::kCheckFailed, source.path, ": the round trip made ", differences.size(),
              " differences");
  return Status::kOk;
}

const Registration kChain([] {
  return Command{"rosetta chain",
                 {"SRC", "FORMAT..."},
                 "Convert through several formats in turn: gguf, safetensors (or st), apr",
                 Options{{"work-dir", "DIR", "receives step_0.EXT, step_1.EXT, ... (default rosetta-work)"},
                         {"force,f", "", "replace files of an earlier chain"},
                         {"json", "", "print each step's plan and result as JSON"}} +
                     stage_options() + fidelity_options() + model_options(),
                 {"aprhost rosetta chain model.gguf apr safetensors gguf"},
                 chain};
});

const Registration kVerify([] {
  return Command{"rosetta verify",
                 {"SRC"},
                 "Convert there and back, and compare every byte",
                 Options{{"intermediate", "FORMAT", "gguf, safetensors (default) or apr"},
                         {"work-dir", "DIR", "where the two temporary copies lie (default TMPDIR)"},
                         {"tolerance", "X", "accepted for apr's sake: no difference is tolerated"},
                         {"json", "", "print the differences as JSON"}} +
                     fidelity_options() + model_options(),
                 {"aprhost rosetta verify model.gguf --intermediate apr"},
                 verify};
});

}  // namespace
}  // namespace aprhost::app

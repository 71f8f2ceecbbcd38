#include "apps/cli/options/conversion.hpp"

#include <cstdio>
#include <sstream>

#include "apps/cli/io.hpp"
#include "apps/cli/signals.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::app {
namespace {

using sdk::fail;
using sdk::Status;

// "NAME" or "NAME:KEY=VALUE,KEY=VALUE"
convert::StageRequest parse_stage(const std::string& text) {
  std::istringstream parts(text);
  convert::StageRequest stage;
  getline(parts, stage.id, ':');
  for (std::string option; getline(parts, option, ',');) {
    const size_t equals = option.find('=');
    if (equals == std::string::npos)
      fail(Status::kBadArgument, "--stage ", text, ": expected KEY=VALUE, not '", option, "'");
    stage.options.push_back({option.substr(0, equals), option.substr(equals + 1)});
  }
  return stage;
}

std::string describe_plan(const std::vector<convert::Step>& steps) {
  std::string text;
  for (size_t i = 0; i < steps.size(); ++i) {
    text += sdk::concat(i + 1, ". ", steps[i].name, '\n');
    for (const std::string& note : steps[i].notes) text += sdk::concat("   ", sdk::printable(note), '\n');
  }
  return text;
}

}  // namespace

Options fidelity_options() {
  return {{"lossless", "", "keep the bytes of tensors whose type other readers lack (default for a file)"},
          {"portable", "", "decode such tensors to f32 (default for a folder)"},
          {"weights-only", "", "leave out the tokenizer; needed if the source has none"}};
}

Options stage_options() {
  return {{"quantize", "TYPE", "quantize, after any other stage: q8_0, q4_k_m, ...; or cast: f32, f16, bf16"},
          {"stage", "NAME[:KEY=VALUE,...]", "run a stage plugin, such as cast:type=f16", true}};
}

convert::Request conversion_request(const Invocation& invocation) {
  convert::Request request{.dialect = invocation.text("dialect"),
                           .manifest_path = invocation.text("manifest"),
                           .weights_only = invocation.has("weights-only"),
                           .replace = invocation.has("force")};
  if (invocation.has("portable") && invocation.has("lossless")) {
    fail(Status::kBadArgument, "--portable and --lossless exclude each other");
  }
  if (invocation.has("portable")) request.fidelity = convert::Fidelity::kPortable;
  if (invocation.has("lossless")) request.fidelity = convert::Fidelity::kLossless;
  for (const std::string& text : invocation.texts("stage")) request.stages.push_back(parse_stage(text));
  if (const auto type = invocation.text("quantize")) request.stages.push_back(convert::stage_to_type(*type));
  return request;
}

convert::Progress progress_on(ProgressBar& bar) {
  return [&bar](std::string_view label, uint64_t done_bytes, uint64_t total_bytes) {
    bar.update(label, done_bytes, total_bytes);
  };
}

sdk::Json run_conversion(const Invocation& invocation, core::ModelFile source, const std::string& path,
                         const convert::Request& request) {
  sdk::Json report = {{"source", source.path}, {"output", path}};
  const convert::Conversion conversion(invocation.registry(), std::move(source), path, request);
  std::fputs(describe_plan(conversion.steps()).c_str(), stderr);

  report["format"] = conversion.target().format();
  report["fidelity"] = conversion.fidelity() == convert::Fidelity::kPortable ? "portable" : "lossless";
  for (const convert::Step& step : conversion.steps())
    report["plan"].push_back({{"step", step.name}, {"notes", step.notes}});
  report["verified"] = !invocation.has("dry-run");
  if (invocation.has("dry-run")) {
    report["bytes"] = convert::byte_count(conversion.container().tensors);
  } else {
    const CleanStop stop;
    ProgressBar bar;
    report["bytes"] = conversion.run(progress_on(bar));
  }
  return report;
}

std::string describe_conversion(const sdk::Json& report) {
  return sdk::concat(sdk::printable(report["output"].get<std::string>()), ": ", format_bytes(report["bytes"]),
                     report["verified"].get<bool>() ? ", verified\n" : " of tensors, not written\n");
}

}  // namespace aprhost::app

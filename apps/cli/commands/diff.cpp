#include "libs/diagnose/diff.hpp"

#include "apps/cli/io.hpp"
#include "apps/cli/options/compute.hpp"
#include "apps/cli/options/conversion.hpp"
#include "apps/cli/options/model_argument.hpp"
#include "apps/cli/options/specimen.hpp"
#include "apps/cli/options/user_text.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/diagnose/recording.hpp"

namespace aprhost::app {
namespace {

using diagnose::brief;
using diagnose::Diff;
using diagnose::percent;
using diagnose::Specimen;
using sdk::concat;
using sdk::Json;
using sdk::Status;

constexpr size_t kSampleTokens = 24;
constexpr size_t kMostTokens = 256;  // Every value of every node is kept for each.

engine::BackendChoice side_choice(const Invocation& invocation, std::string_view option) {
  engine::BackendChoice choice = examined_backend(invocation);
  if (const auto name = invocation.text(option)) {
    choice.name = sdk::lower_case(*name);
    choice.gpu_only = false;
    core::find_backend(invocation.registry(), choice.name);
  }
  return choice;
}

diagnose::Tokens tokens_to_run(const Invocation& invocation, const Specimen& a) {
  if (!invocation.has("prompt")) return a.sample_tokens(kSampleTokens);
  const auto text = read_user_text(invocation, invocation.text("prompt"), LineEnds::kLineFeeds);
  if (!a.vocabulary)
    sdk::fail(Status::kCannotLoad, "--prompt needs the tokenizer of A: ", a.vocabulary_problem);
  diagnose::Tokens tokens = a.prompt(*text);
  const size_t most = std::min<size_t>(kMostTokens, a.context_tokens);
  if (tokens.empty() || tokens.size() > most) {
    sdk::fail(Status::kBadArgument, "--prompt must have from 1 to ", most, " tokens, not ", tokens.size());
  }
  return tokens;
}

Json diff_json(const Diff& diff) {
  Json report = {{"verdict", diff.verdict()},
                 {"findings", Json::array()},
                 {"notes", diff.notes},
                 {"tensors", nullptr},
                 {"run", nullptr}};
  for (const diagnose::Finding& finding : diff.findings) {
    report["findings"].push_back({{"area", finding.area},
                                  {"cause", finding.cause},
                                  {"place", finding.place},
                                  {"detail", finding.detail}});
  }
  if (diff.tensors) {
    report["tensors"] = {{"same", diff.tensors->same_count},
                         {"rounded", diff.tensors->rounded_count},
                         {"different", diff.tensors->differing_count},
                         {"largest_rounding", diff.tensors->largest_rounding}};
  }
  if (!diff.divergence) return report;
  Json& run = report["run"] = {{"backend_a", diff.backend_a},
                               {"backend_b", diff.backend_b},
                               {"tokens", diff.divergence->kl.count()},
                               {"kl_divergence", diff.divergence->kl.value()},
                               {"top_token_agreement", diff.divergence->agreement.value()},
                               {"first_differing_node", diff.first_differing_node},
                               {"layers", Json::array()}};
  for (const diagnose::LayerDistance& layer : diff.layers)
    run["layers"].push_back({{"layer", layer.layer}, {"difference", layer.difference}});
  return report;
}

std::string explain_verdict(const Diff& diff) {
  if (!diff.findings.empty()) {
    const diagnose::Finding& first = diff.findings[0];
    return concat("they first part at: ", first.area, ' ', first.place);
  }
  if (diff.verdict() == "rounding") return "the weights differ only as their types must; there is no fault";
  return diff.first_differing_node.empty() ? "no difference" : "the backends differ only by rounding";
}

void print_diff(const Diff& diff, bool shows_layers) {
  Rows summary = {{std::string(diff.verdict()), explain_verdict(diff)}};
  if (const auto& tensors = diff.tensors) {
    summary.push_back({"tensors", concat(tensors->same_count, " the same, ", tensors->rounded_count,
                                         " rounded, ", tensors->differing_count, " different")});
    if (tensors->rounded_count != 0)
      summary.back()[1] += concat("; the most rounded is ", tensors->most_rounded, ", by ",
                                  percent(tensors->largest_rounding));
  }
  if (!diff.first_differing_node.empty())
    summary.push_back({"layers", concat("the first to differ is ", diff.first_differing_node)});
  if (const auto& divergence = diff.divergence) {
    summary.push_back(
        {"logits", concat("KL divergence ", brief(divergence->kl.value()), ", the same top token at ",
                          percent(divergence->agreement.value()), " of ", divergence->kl.count(),
                          " positions, on ", diff.backend_a, " and ", diff.backend_b)});
  }
  for (const std::string& note : diff.notes) summary.push_back({"note", note});
  print_table(summary);

  Rows findings = {{"area", "place", "difference"}};
  for (const diagnose::Finding& finding : diff.findings)
    findings.push_back({finding.area, finding.place, finding.detail});
  if (!diff.findings.empty()) print_section("", findings, {.has_header = true});
  Rows layers = {{"layer", "difference"}};
  for (const diagnose::LayerDistance& layer : diff.layers)
    layers.push_back({layer.layer, format_fixed(100 * std::min(layer.difference, 1e6), 3) + '%'});
  if (shows_layers) print_section("", layers, {.has_header = true});
}

Status diff(const Invocation& invocation) {
  const std::vector<std::string>& operands = invocation.operands();
  const engine::BackendChoice on_a = side_choice(invocation, "backend-a");
  const engine::BackendChoice on_b = side_choice(invocation, "backend-b");
  if (operands.size() == 1 && on_a.name == on_b.name && !invocation.has("quantize")) {
    sdk::fail(Status::kBadArgument,
              "B is missing; one model needs two backends, as in --backend-a reference, or --quantize");
  }
  if (invocation.has("no-run") &&
      (on_a.name != on_b.name || invocation.has("prompt") || invocation.has("layers"))) {
    sdk::fail(Status::kBadArgument, "--no-run cannot go with --backend-a, --backend-b, --prompt or --layers");
  }
  diagnose::LoadOptions load = specimen_options(invocation);
  diagnose::LoadOptions load_a = load;
  load_a.quantization.reset();
  if (operands.size() == 2) load.manifest_path = invocation.text("manifest-b");
  // Damage is a finding here, and no reason to stop.
  const auto open = [&](const std::string& operand, const diagnose::LoadOptions& options) {
    return Specimen::load(invocation.registry(), open_model(invocation, operand, Need::kTensors).unchecked(),
                          options);
  };
  const Specimen a = open(operands.front(), load_a);
  const Specimen b = open(operands.back(), load);
  const bool needs_network = on_a.name != on_b.name || invocation.has("quantize");
  if (needs_network && !a.network && !b.network) sdk::fail(Status::kCannotLoad, a.network_problem);

  ProgressBar bar;
  Diff diff = Diff::of(a, b, progress_on(bar));
  if (!invocation.has("no-run") && a.network)
    diff.run(invocation.registry(), a, on_a, b, on_b, tokens_to_run(invocation, a));
  invocation.has("json") ? print_json(diff_json(diff)) : print_diff(diff, invocation.has("layers"));
  const bool alike =
      diff.verdict() == "same" || (diff.verdict() == "rounding" && invocation.has("allow-rounding"));
  return alike ? Status::kOk : Status::kFailed;
}

const Registration kDiff([] {
  return Command{
      "diff",
      {"A", "[B]"},
      "Name the first place where two models, or one on two backends, part ways",
      Options{{"backend-a", "NAME", "run A on this backend"},
              {"backend-b", "NAME", "run B on this backend"},
              {"prompt,p", "TEXT", "run both on this question (default: 24 tokens of prose)"},
              {"no-run", "", "compare only settings, tokenizers and weights"},
              {"layers", "", "show the difference after every layer"},
              {"allow-rounding", "", "exit 0 if the weights differ only as their types must"},
              {"manifest-b", "FILE", "a model manifest for B; --manifest is for A, and --quantize for B"},
              {"json", "", "print the report as JSON"}} +
          stdin_options() + compute_options() + model_options(),
      {"aprhost diff hf://HuggingFaceTB/SmolLM2-135M-Instruct model.gguf",
       "aprhost diff model.gguf --backend-a reference --backend-b vulkan"},
      diff};
});

}  // namespace
}  // namespace aprhost::app

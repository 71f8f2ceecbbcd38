#include "core/checker.hpp"

#include <algorithm>

#include "aprhost/abi/tokenizer.h"
#include "aprhost/sdk/error.hpp"

namespace aprhost::core {
namespace {

using sdk::concat;

bool lists(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::count(names, name) != 0;
}

Verdict judge(const PluginManifest& plugin, const ModelManifest& model) {
  const auto refuse = [&](std::string reason) { return Verdict{&plugin, false, std::move(reason)}; };
  if (!lists(plugin.interfaces, APRH_TOKENIZER_ID)) return refuse("it does not serve " APRH_TOKENIZER_ID);
  if (!lists(plugin.algorithms, model.algorithm)) {
    return refuse(concat("it implements ",
                         plugin.algorithms.empty() ? "nothing" : sdk::join(plugin.algorithms), ", not ",
                         model.algorithm));
  }
  std::vector<std::string> missing;
  for (const std::string& step : model.steps) {
    if (!lists(plugin.steps, step) && !lists(missing, step)) missing.push_back(step);
  }
  if (!missing.empty()) return refuse(concat("it lacks ", sdk::join(missing)));
  if (!model.plugin.empty() && model.plugin != plugin.id) {
    return refuse(concat("the manifest file pins '", model.plugin, "'"));
  }
  return {&plugin, true, concat("it implements ", model.algorithm, " and every step")};
}

}  // namespace

Checker::Checker(const Registry& registry, const ModelManifest& model) {
  for (const PluginManifest* plugin : registry.of_kind("tokenizer"))
    verdicts_.push_back(judge(*plugin, model));

  const bool added_matches =
      std::ranges::any_of(verdicts_, [](const Verdict& v) { return v.usable && v.plugin->added; });
  std::vector<std::string> matches;
  for (Verdict& verdict : verdicts_) {
    if (verdict.usable && added_matches && !verdict.plugin->added) {
      verdict = {verdict.plugin, false, "it matches, but a plugin from --add-plugins outranks it"};
    }
    if (verdict.usable) matches.push_back(verdict.plugin->id);
  }

  if (matches.size() > 1) {
    refusal_ =
        concat("a tie: the tokenizer plugins ", sdk::join(matches, " and "),
               " match equally; pin one in a manifest file:\n\n[tokenizer]\nplugin = \"", matches[0], '"');
    for (Verdict& verdict : verdicts_) {
      if (verdict.usable)
        verdict = {verdict.plugin, false, concat("a tie between ", sdk::join(matches, " and "))};
    }
  } else if (matches.empty()) {
    refusal_ = concat("no tokenizer plugin matches. The model needs the algorithm ", model.algorithm,
                      model.steps.empty() ? "" : " with the steps ", sdk::join(model.steps),
                      model.plugin.empty() ? "" : ", from the plugin ", model.plugin, "; ",
                      registry.describe_installed("tokenizer"));
    for (const Verdict& verdict : verdicts_)
      refusal_ += concat("\n  ", verdict.plugin->id, ": ", verdict.reason);
  }
}

Permit Checker::permit() const {
  const auto verdict = std::ranges::find(verdicts_, true, &Verdict::usable);
  if (verdict == verdicts_.end()) sdk::fail(sdk::Status::kCheckFailed, refusal_);
  return Permit(*verdict->plugin);
}

}  // namespace aprhost::core

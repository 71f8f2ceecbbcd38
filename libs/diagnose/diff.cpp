#include "libs/diagnose/diff.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "libs/convert/compare.hpp"
#include "libs/convert/hashes.hpp"
#include "libs/convert/validate.hpp"
#include "libs/diagnose/backend_check.hpp"
#include "libs/diagnose/recording.hpp"
#include "libs/diagnose/tokenizer_checks.hpp"
#include "libs/model/dialect.hpp"

namespace aprhost::diagnose {
namespace {

using sdk::concat;

constexpr double kNoticeable = 1e-3;  // Of a row's length.

void append(Findings& findings, const Findings& more) {
  findings.insert(findings.end(), more.begin(), more.end());
}

std::string show(const sdk::Value& value) {
  if (value.text()) return std::string(*value.text());
  if (value.flag()) return *value.flag() ? "true" : "false";
  if (value.integer()) return concat(*value.integer());
  if (value.number()) return concat(*value.number());
  std::vector<std::string> elements;
  for (uint64_t i = 0; value.is_array() && i < value.size(); ++i) elements.push_back(show(value[i]));
  return concat('[', sdk::join(elements), ']');
}

// By the GGUF key without its architecture, which lists the settings of every family and dialect alike.
Findings compare_settings(const sdk::Metadata& a, const sdk::Metadata& b) {
  struct Pair {
    const sdk::Value* values[2] = {};
  };
  std::map<std::string, Pair> settings;
  for (const size_t side : {0, 1}) {
    for (const sdk::Metadata::Entry& entry : side == 0 ? a : b) {
      if (entry.key.starts_with("general.") && entry.key != "general.architecture") continue;
      settings[entry.key.substr(entry.key.find('.') + 1)].values[side] = &entry.value;
    }
  }
  Findings findings;
  for (const auto& setting : settings) {
    const sdk::Value* x = setting.second.values[0];
    const sdk::Value* y = setting.second.values[1];
    if (x != nullptr && y != nullptr && *x == *y) continue;
    const bool is_base = setting.first.starts_with("rope.freq_base");
    findings.push_back({"setting", is_base ? "rope_base" : "", setting.first,
                        concat(is_base ? "another RoPE base: " : "", x != nullptr ? show(*x) : "not set",
                               " in A and ", y != nullptr ? show(*y) : "not set", " in B")});
  }
  return findings;
}

// A part that loads on one side only is a difference. One that loads on neither cannot be compared.
void compare_problems(std::string_view part, const std::string& in_a, const std::string& in_b, Diff& diff) {
  if (in_a.empty() != in_b.empty()) {
    diff.findings.push_back(
        {"load", "", "",
         concat("the ", part, " of ", in_a.empty() ? "B" : "A", " does not load: ", in_a, in_b)});
  } else if (!in_a.empty()) {
    diff.notes.push_back(concat("neither ", part, " loads: ", in_a, "; ", in_b));
  }
}

// A flipped bit can hide in rounding, but not from the hashes that the file carries. A hole counts even if
// both files have it.
void check_file(const Specimen& specimen, std::string_view side, const convert::Progress& progress,
                Diff& diff) {
  const sdk::Container container = specimen.file().unchecked().container;
  const auto attempt = [&](const char* cause, const auto& check) {
    try {
      check(container, progress);
    } catch (const sdk::Error& error) {
      if (error.status() != sdk::Status::kCheckFailed) throw;
      diff.findings.push_back({"file", cause, "", concat("in ", side, ", ", error.what())});
    }
  };
  attempt("hash", convert::check_hashes);
  attempt("zeros", convert::check_holes);
}

void compare_layers(const sdk::Graph& graph, const Recording& a, const Recording& b, Diff& diff) {
  for (size_t node = 0; a.size() == b.size() && node < a.size(); ++node) {
    if (a[node].empty() || a[node].size() != b[node].size()) continue;
    const std::vector<double> errors = row_errors(a[node], b[node], graph.nodes[node].width);
    if (diff.first_differing_node.empty() && std::ranges::max(errors) > kNoticeable) {
      diff.first_differing_node = label_of(graph, node);
    }
    const std::string layer = layer_of(graph.nodes[node]);
    if (diff.layers.empty() || diff.layers.back().layer != layer) diff.layers.push_back({layer});
    diff.layers.back().difference = std::accumulate(errors.begin(), errors.end(), 0.0) / errors.size();
  }
}

// Only one side loads, so it is brought to the other's dialect. A dialect has more than one way to name a
// tensor, so those without a partner say nothing.
Findings compare_with_unloadable(const Specimen& a, const Specimen& b, const convert::Progress& progress) {
  const sdk::Container& stored = (a.network ? b : a).file().container;
  const sdk::Container loaded = model::to_dialect(a.network ? *a.network : *b.network, stored.dialect);
  Findings findings =
      compare_tensors((a.network ? loaded : stored).tensors, (a.network ? stored : loaded).tensors, progress)
          .findings;
  std::erase_if(findings, [](const Finding& finding) { return finding.cause == "missing"; });
  return findings;
}

struct Run {
  sdk::Graph graph;
  Recording recording;
  std::string backend;
};

}  // namespace

Diff Diff::of(const Specimen& a, const Specimen& b, const convert::Progress& progress) {
  Diff diff;
  if (a.network && b.network) {
    const sdk::Container x = model::to_dialect(*a.network, sdk::kGgufDialect);
    const sdk::Container y = model::to_dialect(*b.network, sdk::kGgufDialect);
    diff.findings = compare_settings(x.metadata, y.metadata);
    diff.tensors = compare_tensors(x.tensors, y.tensors, progress);
  } else if (a.file().container.dialect == b.file().container.dialect) {
    diff.tensors = compare_tensors(a.file().container.tensors, b.file().container.tensors, progress);
  }
  append(diff.findings, compare_tokenizers(a, b, diff.notes));
  if (diff.tensors) append(diff.findings, diff.tensors->findings);
  if (!diff.tensors && (a.network || b.network))
    append(diff.findings, compare_with_unloadable(a, b, progress));
  compare_problems("tokenizer", a.vocabulary_problem, b.vocabulary_problem, diff);
  compare_problems("network", a.network_problem, b.network_problem, diff);
  check_file(a, "A", progress, diff);
  check_file(b, "B", progress, diff);

  // "The same" must not rest on what could not be looked at.
  if (diff.findings.empty() && !a.network &&
      !(a.file().container.tensors.empty() && b.file().container.tensors.empty())) {
    if (!diff.tensors)
      sdk::fail(sdk::Status::kCannotLoad,
                "weights in two dialects can be compared only if they load: ", a.network_problem);
    for (const std::string& line : convert::compare_metadata(a.file().container, b.file().container)) {
      diff.findings.push_back({"setting", "", "", concat("in B, ", line)});
    }
    for (const std::string& line : convert::compare_metadata(b.file().container, a.file().container)) {
      if (line.ends_with("missing")) diff.findings.push_back({"setting", "", "", concat("in A, ", line)});
    }
  }
  return diff;
}

void Diff::run(const core::Registry& registry, const Specimen& a, const engine::BackendChoice& on_a,
               const Specimen& b, const engine::BackendChoice& on_b, const Tokens& tokens) {
  if (!a.network || !b.network) return;
  if (static_cast<uint32_t>(std::ranges::max(tokens)) >= b.network->settings.vocabulary_size ||
      tokens.size() > b.context_tokens) {
    notes.emplace_back("the models were not run, since B cannot take the tokens of A");
    return;
  }
  const bool same_backend = on_a.name == on_b.name;
  // One program at a time, so that no more memory is needed than to run either.
  const auto run_one = [&](const Specimen& specimen, const engine::BackendChoice& choice) {
    const auto program = specimen.compile(choice);
    if (!same_backend && program->backend_id() != kReference) {
      const BackendCheck check = check_backend(registry, *program, choice, tokens);
      if (!check.model_is_finite && findings.empty()) {
        sdk::fail(sdk::Status::kInferenceFailed, specimen.file().path,
                  ": the logits are not finite on reference either, so no backend can be judged; 'aprhost "
                  "trace --payload' shows where that begins");
      }
      if (!check.fault.empty()) findings.push_back({"layer", "wrong_op", check.op, check.fault});
    }
    return Run{program->graph(), record(*program, tokens, 0), program->backend_id()};
  };
  const Run x = run_one(a, on_a);
  const Run y = run_one(b, on_b);
  backend_a = x.backend;
  backend_b = y.backend;
  compare_layers(x.graph, x.recording, y.recording, *this);
  divergence.emplace().add(x.recording.back(), y.recording.back(), tokens.size());
  if (same_backend && verdict() == "same" && !first_differing_node.empty()) {
    findings.push_back(
        {"layer", "", first_differing_node, "the values differ, though settings and weights do not"});
  }
}

std::string_view Diff::verdict() const {
  if (!findings.empty()) return "different";
  return tensors && tensors->rounded_count != 0 ? "rounding" : "same";
}

}  // namespace aprhost::diagnose

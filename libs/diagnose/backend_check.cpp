#include "libs/diagnose/backend_check.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "aprhost/sdk/half.hpp"
#include "aprhost/sdk/log.hpp"
#include "libs/diagnose/recording.hpp"
#include "libs/diagnose/unobserved.hpp"

namespace aprhost::diagnose {
namespace {

using sdk::concat;
using Values = std::vector<float>;  // [tokens, width]
using Known = std::map<uint32_t, Values>;

constexpr double kNegligibleKl = 1e-4;
constexpr double kAlwaysAllowed = 0.01;  // Of a row's length.
constexpr double kRoundingMargin = 3;
constexpr size_t kSingleTokens = 3;

// As coarsely as any backend does: to 8 bits with one scale for 256 values where the weights are quantized,
// and to BF16 elsewhere.
void round_input(Values& values, size_t width, bool to_bytes) {
  constexpr size_t kBlock = 256;
  for (size_t start = 0; start < values.size();) {
    const auto block = std::span(values).subspan(start, std::min(kBlock, width - start % width));
    float step = 0;
    for (const float value : block) step = std::max(step, std::abs(value) / 127);
    for (float& value : block) {
      value = to_bytes && step > 0 ? std::round(value / step) * step
                                   : sdk::bf16_to_float(sdk::float_to_bf16(value));
    }
    start += block.size();
  }
}

class Examiner {
 public:
  Examiner(const core::Registry& registry, core::Program& program, const engine::BackendChoice& choice,
           std::span<const int32_t> tokens)
      : registry_(registry),
        program_(program),
        graph_(program.graph()),
        suspect_(choice),
        reference_{.name = std::string(kReference), .thread_count = choice.thread_count, .silent = true},
        tokens_(tokens),
        seen_(record(program, tokens, kSingleTokens)) {
    if (suspect_.name.empty()) suspect_.name = program.backend_id();
    suspect_.silent = suspect_.examines = true;
  }

  BackendCheck run() const {
    BackendCheck check;
    const Values exact = logits_of(graph_, reference_, tokens_);
    check.divergence.add(exact, seen_.back(), tokens_.size());
    check.model_is_finite = std::ranges::all_of(exact, [](float logit) { return std::isfinite(logit); });
    if (!check.model_is_finite) return check;
    const bool is_near = check.divergence.kl.value() < kNegligibleKl;
    for (uint32_t node = 0; !is_near && node < seen_.size() && check.fault.empty(); ++node) {
      if (!seen_[node].empty()) examine(node, check);
    }
    if (!check.fault.empty()) return check;
    const std::string fault = find_unobserved_fault(program_, tokens_, kSingleTokens, seen_.back());
    if (!fault.empty()) check.fault = concat("on ", suspect_.name, ", ", fault);
    return check;
  }

 private:
  Values logits_of(const sdk::Graph& graph, const engine::BackendChoice& choice,
                   std::span<const int32_t> tokens) const {
    const auto count = static_cast<uint32_t>(tokens.size());
    const auto program =
        engine::compile(registry_, graph, choice, {.context_tokens = count, .outputs_per_sequence = count});
    return std::move(record(*program, tokens, choice.name == kReference ? 0 : kSingleTokens).back());
  }

  // One node in a graph of its own, whose inputs are tables with a row for each position.
  Values evaluate(uint32_t index, const Known& known, const engine::BackendChoice& choice, bool round) const {
    sdk::Node node = graph_.nodes[index];
    sdk::Graph graph;
    for (uint32_t& weight : node.weights) {
      graph.weights.push_back(graph_.weights[weight]);
      weight = graph.weights.size() - 1;
    }
    const bool quantized = !graph.weights.empty() && graph.weights[0].type().is_quantized();
    for (uint32_t& input : node.inputs) {
      const uint32_t width = graph_.nodes[input].width;
      Values values = known.contains(input) ? known.at(input) : seen_[input];
      if (round && node.op != sdk::Op::kAdd) round_input(values, width, quantized);
      input = graph.nodes.size();
      graph.nodes.push_back({.op = sdk::Op::kEmbed,
                             .name = "input",
                             .width = width,
                             .weights = {static_cast<uint32_t>(graph.weights.size())}});
      graph.weights.push_back(
          sdk::Tensor::from_floats(concat("input.", input), {tokens_.size(), width}, values));
    }
    std::vector<int32_t> ids(tokens_.begin(), tokens_.end());
    if (!node.inputs.empty()) std::iota(ids.begin(), ids.end(), 0);
    graph.nodes.push_back(std::move(node));
    return logits_of(graph, choice, ids);
  }

  // A node and those that the backend fused into it.
  std::set<uint32_t> stage_of(uint32_t node) const {
    std::set<uint32_t> stage = {node};
    for (auto member = stage.end(); member != stage.begin();) {
      for (const uint32_t input : graph_.nodes[*--member].inputs) {
        if (seen_[input].empty()) stage.insert(input);
      }
    }
    return stage;
  }

  Known evaluate_stage(const std::set<uint32_t>& stage, bool round) const {
    Known known;
    for (const uint32_t node : stage) known[node] = evaluate(node, known, reference_, round);
    return known;
  }

  // At the worst position. A sum is measured by what it adds, since the residual stream would hide that.
  double distance(uint32_t index, const Values& expected, const Values& actual) const {
    const sdk::Node& node = graph_.nodes[index];
    std::span<const float> addend;
    if (node.op == sdk::Op::kAdd) addend = seen_[node.inputs[seen_[node.inputs[0]].empty() ? 1 : 0]];
    return std::ranges::max(row_errors(expected, actual, node.width, addend));
  }

  // Empty if `actual` is near enough. `rounded` is asked only if that is in doubt.
  std::string judge(uint32_t node, const Values& expected, const Values& actual,
                    const std::function<Values()>& rounded) const {
    const double error = distance(node, expected, actual);
    if (error <= kAlwaysAllowed) return "";
    const double allowed = kAlwaysAllowed + kRoundingMargin * distance(node, expected, rounded());
    sdk::debug(label_of(graph_, node), " is off by ", percent(error), " of ", percent(allowed), " allowed");
    if (std::isinf(error)) return "gives a value that is not finite, where reference does not";
    if (error <= allowed) return "";
    return concat("differs from reference by ", percent(error), ", where rounding explains ",
                  percent(allowed));
  }

  void examine(uint32_t node, BackendCheck& check) const {
    const std::set<uint32_t> stage = stage_of(node);
    const Known exact = evaluate_stage(stage, false);
    const std::string verdict =
        judge(node, exact.at(node), seen_[node], [&] { return evaluate_stage(stage, true).at(node); });
    if (verdict.empty()) return;
    for (const uint32_t member : stage) {
      const std::string alone = stage.size() == 1 ? verdict : judge_alone(member, exact);
      if (alone.empty()) continue;
      check.op = sdk::op_name(graph_.nodes[member].op);
      check.fault = concat("the op ", check.op, " of ", suspect_.name,
                           " is wrong: ", label_of(graph_, member), ' ', alone);
      return;
    }
    check.fault = concat("on ", suspect_.name, ", ", label_of(graph_, node), ' ', verdict, "; none of the ",
                         stage.size(), " ops that it fuses is wrong alone");
  }

  std::string judge_alone(uint32_t node, const Known& exact) const {
    try {
      return judge(node, exact.at(node), evaluate(node, exact, suspect_, false),
                   [&] { return evaluate(node, exact, reference_, true); });
    } catch (const sdk::Error& error) {
      sdk::debug(label_of(graph_, node), " does not run alone: ", error.what());
      return "";
    }
  }

  const core::Registry& registry_;
  core::Program& program_;
  const sdk::Graph& graph_;
  engine::BackendChoice suspect_;
  engine::BackendChoice reference_;
  std::span<const int32_t> tokens_;
  Recording seen_;
};

}  // namespace

BackendCheck check_backend(const core::Registry& registry, core::Program& program,
                           const engine::BackendChoice& choice, std::span<const int32_t> tokens) {
  return Examiner(registry, program, choice, tokens).run();
}

}  // namespace aprhost::diagnose

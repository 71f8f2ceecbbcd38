#include "apps/cli/terminal/tracing.hpp"

#include <algorithm>
#include <cctype>

#include "apps/cli/options/compute.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "libs/diagnose/activations.hpp"
#include "libs/diagnose/judging.hpp"
#include "libs/diagnose/recording.hpp"
#include "libs/engine/engine.hpp"

namespace aprhost::app {
namespace {

using sdk::concat;
using sdk::Json;

constexpr uint32_t kTracedRowsPerStep = 64;
constexpr size_t kTopTokens = 5;

Json describe_token(const core::Tokenizer& tokenizer, core::Token token) {
  return {{"id", token}, {"piece", tokenizer.piece(token)}, {"special", tokenizer.is_special(token)}};
}

Json describe_tokens(const core::Tokenizer& tokenizer, const std::vector<core::Token>& tokens) {
  Json list = Json::array();
  for (const core::Token token : tokens) list.push_back(describe_token(tokenizer, token));
  return list;
}

// "3" and "blk.3" are that layer alone, not blk.30 too. Other patterns are looked for in the node's label.
bool is_chosen(const diagnose::NodeStatistics& node, const std::string& pattern) {
  if (pattern.empty() || pattern == "all") return true;
  if (std::isdigit(static_cast<unsigned char>(pattern.back())) == 0)
    return node.label.find(pattern) != std::string::npos;
  return node.layer == pattern || node.layer.ends_with('.' + pattern);
}

Json describe_layers(const diagnose::Activations& activations, const std::optional<std::string>& pattern) {
  Json layers = Json::array();
  for (const diagnose::NodeStatistics& node : activations.nodes) {
    if (node.anomaly.empty() && !(pattern ? is_chosen(node, *pattern) : node.ends_layer)) continue;
    layers.push_back({{"layer", node.layer},
                      {"node", node.label},
                      {"min", node.minimum},
                      {"max", node.maximum},
                      {"mean", node.mean},
                      {"rms", node.rms},
                      {"not_finite", node.not_finite_count},
                      {"flagged", !node.anomaly.empty()}});
  }
  if (layers.empty())
    sdk::warn("--layer ", pattern.value_or(""), " matches no node that the backend hands out");
  return layers;
}

std::string in_quotes(const Json& text) { return concat('\'', text.get<std::string>(), '\''); }

Rows token_rows(const Json& tokens) {
  Rows rows = {{"position", "id", "piece", ""}};
  for (const Json& token : tokens) {
    rows.push_back({concat(rows.size() - 1), token["id"].dump(), in_quotes(token["piece"]),
                    token["special"] == true ? "special" : ""});
  }
  return rows;
}

// A row for each line, which keeps its line break as an escape.
Rows line_rows(const std::string& text) {
  Rows rows;
  for (size_t start = 0, end = 0; start < text.size(); start = end) {
    end = std::min(text.find('\n', start), text.size() - 1) + 1;
    rows.push_back({text.substr(start, end - start)});
  }
  return rows;
}

void print_payload(const Json& report, Stream stream) {
  const TableStyle table{.has_header = true, .stream = stream};
  Rows layers = {{"node", "min", "max", "mean", "rms", "not finite", ""}};
  for (const Json& layer : report["layers"]) {
    std::vector<std::string>& row = layers.emplace_back(1, layer["node"]);
    for (const char* key : {"min", "max", "mean", "rms"})
      row.push_back(std::isfinite(layer[key].get<double>()) ? diagnose::brief(layer[key]) : "");
    row.insert(row.end(), {layer["not_finite"].dump(), layer["flagged"] == true ? "flagged" : ""});
  }
  print_section(concat("Layers, on ", report["backend"].get<std::string>()), layers, table);

  Rows top = {{"id", "piece", "logit", "probability"}};
  for (const Json& token : report["top_tokens"]) {
    top.push_back({token["id"].dump(), in_quotes(token["piece"]), format_fixed(token["logit"], 2),
                   format_fixed(100 * token["probability"].get<double>(), 2) + '%'});
  }
  if (top.size() > 1) print_section("Top tokens", top, table);

  Rows verdicts = {{"values", "sound", "all are finite and in scale"}};
  if (!report["anomaly"].is_null()) verdicts[0] = {"values", "flagged", report["anomaly"]};
  if (report.contains("reply")) {
    const Json& reply = report["reply"];
    print_section("Reply tokens", token_rows(reply["tokens"]), table);
    print_section("Reply", line_rows(reply["text"]), {.stream = stream});
    verdicts.push_back(
        {"reply", "sound",
         concat("no garbage or repetition; ",
                reply["stopped"] == true ? "it ends with a stop token" : "it was cut, and -n allows more")});
    if (!reply["garbage"].is_null()) verdicts[1] = {"reply", "flagged", reply["garbage"]};
  }
  print_section("", verdicts, {.stream = stream});
}

}  // namespace

Json trace_prompt(const tokenizer::Vocabulary& vocabulary, const chat::Prompt& prompt) {
  return {{"prompt", prompt.text},
          {"tokens", describe_tokens(vocabulary.tokenizer, prompt.tokens)},
          {"decoded", vocabulary.tokenizer.decode(prompt.tokens)},
          {"stop_tokens", describe_tokens(vocabulary.tokenizer, vocabulary.stop_tokens)}};
}

void trace_payload(const Invocation& invocation, const runtime::Model& model, const chat::Prompt& prompt,
                   uint32_t reply_tokens, Json& report) {
  const tokenizer::Vocabulary& vocabulary = model.vocabulary();
  const size_t limit = model.context_limit();
  engine::require_room(prompt.tokens.size(), limit);
  const auto context = static_cast<uint32_t>(std::min(prompt.tokens.size() + reply_tokens + 1, limit));
  auto program = model.compile(
      examined_backend(invocation),
      {.context_tokens = context, .outputs_per_sequence = std::min(context, kTracedRowsPerStep)});
  const auto activations = diagnose::Activations::measure(*program, prompt.tokens, kTopTokens);
  if (activations.nodes.size() == 1)
    sdk::warn(program->backend_id(), " hands out only its logits; --backend reference shows every layer");
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };

  report["backend"] = program->backend_id();
  report["layers"] = describe_layers(activations, invocation.text("layer"));
  report["anomaly"] = or_null(activations.first_anomaly());
  Json& top = report["top_tokens"] = Json::array();
  for (const diagnose::Candidate& candidate : activations.top) {
    top.push_back(describe_token(vocabulary.tokenizer, candidate.token));
    top.back().update({{"logit", candidate.logit}, {"probability", candidate.probability}});
  }
  if (reply_tokens == 0 || activations.top.empty()) return;
  const diagnose::Reply reply =
      diagnose::generate(program, model, prompt.tokens, {.max_tokens = reply_tokens});
  const std::string garbage = diagnose::find_garbage(reply.text);
  report["reply"] = {{"text", reply.text},
                     {"tokens", describe_tokens(vocabulary.tokenizer, reply.tokens)},
                     {"stopped", reply.stopped},
                     {"garbage", or_null(garbage.empty() ? diagnose::find_repetition(reply.text) : garbage)}};
}

void print_trace(const Json& report, Stream stream) {
  print_section("Prompt", line_rows(report["prompt"]), {.stream = stream});
  print_section("Tokens", token_rows(report["tokens"]), {.has_header = true, .stream = stream});
  if (report["decoded"] != report["prompt"])
    print_section("The tokens decode to other text", line_rows(report["decoded"]), {.stream = stream});
  Rows stops;
  for (const Json& token : report["stop_tokens"])
    stops.push_back({token["id"].dump(), in_quotes(token["piece"])});
  print_section("Stop tokens", stops.empty() ? Rows{{"none"}} : stops, {.stream = stream});
  if (report.contains("layers")) print_payload(report, stream);
}

void trace_run(const Invocation& invocation, const runtime::Model& model, const chat::Prompt& prompt) {
  Json report = trace_prompt(model.vocabulary(), prompt);
  trace_payload(invocation, model, prompt, 0, report);
  print_trace(report, Stream::kError);
}

}  // namespace aprhost::app

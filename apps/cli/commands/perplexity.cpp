#include <algorithm>
#include <cmath>

#include "apps/cli/io.hpp"
#include "apps/cli/options/compute.hpp"
#include "apps/cli/options/model_argument.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "libs/diagnose/likelihood.hpp"
#include "libs/diagnose/recording.hpp"
#include "libs/tokenizer/definition.hpp"
#include "libs/tokenizer/loss.hpp"

namespace aprhost::app {
namespace {

using diagnose::brief;
using sdk::concat;
using sdk::Status;

constexpr uint32_t kDefaultContext = 512;
constexpr uint32_t kChunkRowsPerStep = 128;

// The baseline keeps its own types, so that a model can be compared with itself under --quantize.
runtime::Model load_baseline(const Invocation& invocation, const std::string& operand,
                             const runtime::Model& model) {
  runtime::ModelOptions options{.context_tokens = model.options().context_tokens};
  if (operand == invocation.operands()[0]) options.manifest = model.options().manifest;
  runtime::Model baseline(invocation.registry(), open_model(invocation, operand), options);
  if (baseline.vocabulary().fingerprint != model.vocabulary().fingerprint) {
    sdk::fail(Status::kCheckFailed, baseline.file().path,
              " has another vocabulary, so its probabilities cannot be compared; 'aprhost diff' shows where "
              "it differs");
  }
  return baseline;
}

void print_result(const Invocation& invocation, const diagnose::Likelihood& result, sdk::Json report) {
  Rows rows = {{"tokens", concat(result.surprise.count(), ", in ", report["chunks"].dump(),
                                 " chunks of up to ", report["context"].dump())}};
  const auto add_perplexity = [&](const std::string& key, const char* label, const diagnose::Mean& surprise) {
    const double perplexity = std::exp(surprise.value());
    report[key] = perplexity;
    report[key + "_error"] = perplexity * surprise.standard_error();
    rows.push_back({label, concat(perplexity, " +/- ", brief(perplexity * surprise.standard_error()))});
  };
  add_perplexity("perplexity", "perplexity", result.surprise);
  if (const diagnose::Divergence& divergence = result.divergence; divergence.kl.count() != 0) {
    add_perplexity("against_perplexity", "the other's perplexity", result.baseline_surprise);
    report.update({{"kl_divergence", divergence.kl.value()},
                   {"kl_divergence_error", divergence.kl.standard_error()},
                   {"largest_kl_divergence", divergence.largest_kl},
                   {"top_token_agreement", divergence.agreement.value()}});
    rows.push_back(
        {"KL divergence", concat(brief(divergence.kl.value()), " +/- ", brief(divergence.kl.standard_error()),
                                 ", at most ", brief(divergence.largest_kl))});
    rows.push_back({"same top token", diagnose::percent(divergence.agreement.value())});
  }
  invocation.has("json") ? print_json(report) : print_table(rows);
}

Status perplexity(const Invocation& invocation) {
  const engine::BackendChoice choice = backend_choice(invocation);
  const std::optional<std::string> path = invocation.text("file");
  if (!path) sdk::fail(Status::kBadArgument, "perplexity needs a text: -f FILE");
  const uint64_t most_chunks = invocation.count("chunks", 1, UINT32_MAX).value_or(UINT32_MAX);
  const std::string text = with_line_feeds(read_text(*path));

  const runtime::Model model = load_model(invocation);
  size_t context = model.context_limit();
  const tokenizer::Vocabulary& vocabulary = model.vocabulary();
  std::optional<runtime::Model> other;
  if (const auto operand = invocation.text("against")) other = load_baseline(invocation, *operand, model);

  const core::TextSpan whole{0, text.size(), core::Origin::kMessage};
  std::string lost;
  const std::vector<core::Token> tokens =
      vocabulary.tokenizer.encode(text, {.spans = {&whole, 1}, .lost = &lost});
  tokenizer::warn_of_loss(lost);
  const std::vector<core::Token>& prefix = vocabulary.definition->description.prefix;
  if (prefix.size() + tokens.size() < 2)
    sdk::fail(Status::kBadArgument, *path, " has too little text to predict any");
  context = std::min(context, prefix.size() + tokens.size());
  if (other) context = std::min<size_t>(context, other->context_limit());
  if (!invocation.has("context")) context = std::min<size_t>(context, kDefaultContext);
  if (context < 2 || context <= prefix.size())
    sdk::fail(Status::kBadArgument, "a context of ", context, " leaves nothing to predict");

  const engine::Workload workload{.context_tokens = static_cast<uint32_t>(context),
                                  .outputs_per_sequence = std::min<uint32_t>(context, kChunkRowsPerStep)};
  const auto program = model.compile(choice, workload);
  const auto baseline = other ? other->compile(choice, workload) : nullptr;
  const size_t stride = context - prefix.size();
  const uint64_t chunk_count = std::min(most_chunks, (tokens.size() + stride - 1) / stride);
  diagnose::Likelihood result;
  for (size_t index = 0; index < chunk_count; ++index) {
    std::vector<core::Token> chunk = prefix;
    chunk.insert(chunk.end(), tokens.begin() + index * stride,
                 tokens.begin() + std::min((index + 1) * stride, tokens.size()));
    result.add(*program, baseline.get(), chunk);
    if (index + 1 < chunk_count)
      sdk::inform("after chunk ", index + 1, " of ", chunk_count, ": ", std::exp(result.surprise.value()));
  }
  print_result(invocation, result,
               {{"backend", program->backend_id()},
                {"tokens", result.surprise.count()},
                {"chunks", chunk_count},
                {"context", context}});
  return Status::kOk;
}

const Registration kPerplexity([] {
  return Command{
      "perplexity",
      {"MODEL"},
      "Measure how well a model predicts a text, and how near it is to another",
      Options{{"file,f", "FILE", "the text, which is cut into chunks of --context (512) tokens; - is stdin"},
              {"against", "OTHER", "the baseline for KL divergence and top-token agreement"},
              {"chunks", "N", "use only the first N chunks"},
              {"json", "", "print JSON"}} +
          compute_options() + model_options(),
      {"aprhost perplexity model-q4_k_m.gguf -f text.txt --against model-bf16.gguf",
       "aprhost perplexity model.gguf -f text.txt --quantize q5_k_m --against model.gguf"},
      perplexity};
});

}  // namespace
}  // namespace aprhost::app

#include "libs/api/parts.hpp"

#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/model/decoder.hpp"
#include "libs/model/facts.hpp"
#include "libs/model/quantized.hpp"

namespace aprhost::api {

using sdk::Status;

engine::BackendChoice backend_choice(const LoadOptions& options) {
  return {sdk::lower_case(options.backend), options.gpu_only, options.thread_count, options.reproducible};
}

uint32_t context_limit(const LoadOptions& options, const model::Settings& settings) {
  if (options.context_tokens > settings.context_tokens) {
    sdk::fail(Status::kBadArgument, "a context of ", options.context_tokens, " is more than the ",
              settings.context_tokens, " tokens that this model was made for");
  }
  return options.context_tokens != 0 ? options.context_tokens : settings.context_tokens;
}

uint32_t usual_context(const LoadOptions& options, const model::Settings& settings) {
  constexpr uint32_t kDefaultTokens = 8192;
  return std::min(context_limit(options, settings), std::max(options.context_tokens, kDefaultTokens));
}

std::unique_ptr<core::Program> compile(const core::Registry& registry, const model::Network& network,
                                       const LoadOptions& options, const engine::Workload& workload) {
  if (const uint32_t limit = context_limit(options, network.settings); workload.context_tokens > limit) {
    sdk::fail(Status::kInferenceFailed, workload.context_tokens, " tokens do not fit a context of ", limit);
  }
  const sdk::Graph graph = model::build_graph(
      options.quantize.empty() ? network : model::quantized(registry, network, options.quantize),
      workload.context_tokens);
  return engine::compile(registry, graph, backend_choice(options), workload);
}

std::unique_ptr<engine::Drafter> make_drafter(const core::Registry& registry, const Opener& open,
                                              const LoadOptions& options,
                                              const tokenizer::Vocabulary& vocabulary,
                                              const model::Settings& settings, uint32_t context_tokens) {
  if (options.draft.empty() || options.draft == "off") return nullptr;
  if (options.draft == "lookup") return engine::lookup_drafter();

  const core::ModelFile file = open(options.draft);
  const auto network = model::Network::load(file);
  const std::string fingerprint =
      tokenizer::Vocabulary::load(registry, file, model::network_facts(file), std::nullopt).fingerprint;
  if (fingerprint != vocabulary.fingerprint) {
    sdk::fail(Status::kCheckFailed, file.path,
              ": a draft model needs the same tokenizer, but its fingerprint is ", fingerprint,
              " and the model's is ", vocabulary.fingerprint);
  }
  const engine::Workload workload{
      std::min(context_tokens + engine::kMaxDraftTokens, network.settings.context_tokens)};
  return engine::model_drafter(engine::compile(registry, model::build_graph(network, context_tokens),
                                               backend_choice(options), workload),
                               settings.vocabulary_size);
}

}  // namespace aprhost::api

namespace aprhost {

Model::Parts::Parts(std::shared_ptr<const core::Registry> plugins, api::Opener open, const std::string& name,
                    LoadOptions load_options)
    : registry(std::move(plugins)),
      options(std::move(load_options)),
      file(open(name)),
      network(model::Network::load(file)),
      vocabulary(tokenizer::Vocabulary::load(*registry, file, model::network_facts(file), options.manifest)),
      context_tokens(api::usual_context(options, network.settings)),
      open_(std::move(open)) {}

engine::Engine& Model::Parts::engine() {
  if (!engine_) {
    auto drafter = api::make_drafter(*registry, open_, options, vocabulary, network.settings, context_tokens);
    auto program = api::compile(*registry, network, options,
                                {.context_tokens = context_tokens,
                                 .outputs_per_sequence = drafter ? engine::kMaxDraftTokens + 1 : 1});
    engine_.emplace(std::move(program), std::move(drafter));
  }
  return *engine_;
}

void Model::Parts::swap(const std::string& backend, engine::Transfer transfer) {
  const engine::SwapReport report =
      engine().swap(engine::compile_like(*registry, engine().program(), sdk::lower_case(backend)), transfer);
  engine::log_swap(backend, engine().program(), report);
}

}  // namespace aprhost

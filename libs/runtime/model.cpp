#include "libs/runtime/model.hpp"

#include <mutex>

#include "libs/model/decoder.hpp"
#include "libs/model/facts.hpp"
#include "libs/model/quantized.hpp"

namespace aprhost::runtime {
namespace {

// Made by the first call of `get` that does not throw, and never changed.
template <class Part>
class Lazy {
 public:
  template <class Make>
  const Part& get(const Make& make) {
    const std::lock_guard lock(mutex_);
    if (!part_) part_.emplace(make());
    return *part_;
  }

 private:
  std::mutex mutex_;
  std::optional<Part> part_;
};

}  // namespace

struct Model::Parts {
  Parts(const core::Registry& plugins, core::ModelFile opened, ModelOptions given)
      : registry(plugins), file(std::move(opened)), options(std::move(given)) {}

  const core::Registry& registry;
  const core::ModelFile file;
  const ModelOptions options;
  Lazy<model::Network> network;
  std::shared_ptr<Lazy<tokenizer::Vocabulary>> vocabulary = std::make_shared<Lazy<tokenizer::Vocabulary>>();
  Lazy<chat::Assistant> assistant;
  Lazy<SamplingOptions> sampling;
};

Model::Model(const core::Registry& registry, core::ModelFile file, ModelOptions options)
    : parts_(std::make_shared<Parts>(registry, std::move(file), std::move(options))) {}

Model Model::with_network(model::Network network) const {
  Model other(registry(), file(), options());
  other.parts_->network.get([&] { return std::move(network); });
  other.parts_->vocabulary = parts_->vocabulary;
  return other;
}

const core::Registry& Model::registry() const { return parts_->registry; }
const core::ModelFile& Model::file() const { return parts_->file; }
const ModelOptions& Model::options() const { return parts_->options; }

const model::Network& Model::network() const {
  return parts_->network.get([this] {
    model::Network stored = model::Network::load(file());
    if (options().quantize.empty()) return stored;
    return model::quantized(registry(), std::move(stored), options().quantize);
  });
}

const tokenizer::Vocabulary& Model::vocabulary() const {
  return parts_->vocabulary->get([this] {
    return tokenizer::Vocabulary::load(registry(), file(), model::network_facts(file()), options().manifest);
  });
}

const chat::Assistant& Model::assistant() const {
  return parts_->assistant.get([this] { return chat::Assistant(vocabulary()); });
}

const SamplingOptions& Model::own_sampling() const {
  return parts_->sampling.get([this] { return read_own_sampling(file()); });
}

uint32_t Model::context_limit() const {
  const uint32_t own = network().settings.context_tokens;
  const uint32_t given = options().context_tokens;
  if (given > own) {
    sdk::fail(sdk::Status::kBadArgument, "a context of ", given, " is more than the ", own,
              " tokens that this model was made for");
  }
  return given != 0 ? given : own;
}

sdk::Graph Model::graph(uint32_t context_tokens) const {
  return model::build_graph(network(), context_tokens);
}

std::unique_ptr<core::Program> Model::compile(const engine::BackendChoice& choice,
                                              const engine::Workload& workload) const {
  if (workload.context_tokens > context_limit()) {
    sdk::fail(sdk::Status::kInferenceFailed, workload.context_tokens, " tokens do not fit a context of ",
              context_limit());
  }
  return engine::compile(registry(), graph(workload.context_tokens), choice, workload);
}

void Model::require_same_tokenizer(const Model& other, std::string_view role) const {
  const std::string& theirs = other.vocabulary().fingerprint;
  if (theirs == vocabulary().fingerprint) return;
  sdk::fail(sdk::Status::kCheckFailed, other.file().path, ": ", role,
            " needs the same tokenizer, but its fingerprint is ", theirs, " and the model's is ",
            vocabulary().fingerprint);
}

}  // namespace aprhost::runtime

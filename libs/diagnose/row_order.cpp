#include "libs/diagnose/row_order.hpp"

#include <map>

#include "aprhost/sdk/log.hpp"
#include "libs/diagnose/judging.hpp"
#include "libs/model/views.hpp"

namespace aprhost::diagnose {
namespace {

constexpr double kLeastGain = 2;
constexpr double kLeastSuspect = 10;  // Of perplexity. Few models could halve a lower one.

// Empty if the model has no RoPE, or its Q and K share a tensor with something else.
std::optional<Specimen> reordered(Specimen specimen, model::Pairing to) {
  const model::Settings& settings = specimen.network->settings;
  const model::Architecture& architecture = *settings.architecture;
  if (architecture.learned_positions || architecture.fused_qkv || architecture.gated_attention)
    return std::nullopt;
  std::map<std::string, uint32_t> head_sizes;  // By tensor.
  for (uint32_t layer = 0; layer < settings.layer_count; ++layer) {
    for (const char* name : {".attn_q.weight", ".attn_q.bias", ".attn_k.weight", ".attn_k.bias"})
      head_sizes[sdk::concat("blk.", layer, name)] = settings.head_size_of(layer);
  }
  model::Network network = *specimen.network;
  for (sdk::Tensor& weight : network.weights) {
    if (head_sizes.contains(weight.name()))
      weight = model::with_pairing(weight, head_sizes.at(weight.name()), to);
  }
  specimen.model = specimen.model.with_network(std::move(network));
  specimen.network = &specimen.model.network();
  return specimen;
}

}  // namespace

std::optional<double> perplexity_if_reordered(const Specimen& specimen, engine::BackendChoice choice,
                                              double perplexity, std::unique_ptr<core::Program>& program) {
  if (perplexity < kLeastSuspect) return std::nullopt;
  choice.silent = true;
  std::optional<double> better;
  // GGUF's reordering may have been done once too often, or once too seldom.
  for (const model::Pairing to : {model::Pairing::kHalves, model::Pairing::kNeighbours}) {
    try {
      const std::optional<Specimen> other = reordered(specimen, to);
      if (!other || better) break;
      program.reset();
      const double result = sample_perplexity(*other->compile(choice), *other);
      if (result <= kMostPerplexity && result * kLeastGain <= perplexity) better = result;
    } catch (const sdk::Error& error) {
      sdk::warn("the order of the Q/K rows could not be checked: ", error.what());
    }
  }
  if (!program) program = specimen.compile(choice);
  return better;
}

}  // namespace aprhost::diagnose

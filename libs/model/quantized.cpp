#include "libs/model/quantized.hpp"

#include "aprhost/sdk/log.hpp"
#include "core/stage.hpp"

namespace aprhost::model {
namespace {

// The neutral names are GGUF's, and the order of rows does not matter to the stage.
sdk::StageResult quantize(const core::Registry& registry, std::vector<sdk::Tensor> weights,
                          const std::string& type) {
  return core::apply_stage(registry, "quantize",
                           {.dialect = std::string(sdk::kGgufDialect), .tensors = std::move(weights)},
                           {{"type", type}, {"requantize", "false"}});
}

}  // namespace

void check_quantization(const core::Registry& registry, const std::string& type) {
  quantize(registry, {}, type);
}

Network quantized(const core::Registry& registry, Network network, const std::string& type) {
  sdk::StageResult result = quantize(registry, std::move(network.weights), type);
  for (const std::string& note : result.notes) sdk::inform(note);
  network.weights = std::move(result.container.tensors);
  return network;
}

}  // namespace aprhost::model

#include "bench/generator/description.hpp"

#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/precision.hpp"
#include "libs/model/decoder.hpp"

namespace aprhost::bench {

std::string describe(const model::Network& network, uint32_t whole_layer_count) {
  const model::Settings& settings = network.settings;
  uint64_t weight_bytes = 0;
  uint64_t dense_bytes = 0;
  uint64_t expert_bytes = 0;
  for (const sdk::Tensor& weight : network.weights) {
    const std::string& name = weight.name();
    weight_bytes += weight.byte_count();
    const bool is_looked_up =
        name.ends_with("_embd.weight") && !(name == "token_embd.weight" && settings.tied);
    if (!is_looked_up) (name.ends_with("_exps.weight") ? expert_bytes : dense_bytes) += weight.byte_count();
  }

  const sdk::Graph graph = model::build_graph(network, settings.context_tokens);
  std::vector<std::pair<uint64_t, uint64_t>> caches;
  for (const sdk::Node& node : graph.nodes) {
    if (node.op != sdk::Op::kAttention) continue;
    const size_t value_bytes = sdk::needs_f32_cache(graph, node) ? sizeof(float) : sizeof(uint16_t);
    caches.emplace_back(node.window, graph.cache_values(graph.nodes[graph.cache_owner(node)]) * value_bytes);
  }

  return sdk::Json{{"layers", settings.layer_count},
                   {"whole_layers", whole_layer_count},
                   {"vocabulary", settings.vocabulary_size},
                   {"experts", settings.expert_count},
                   {"chosen_experts", settings.experts_per_token},
                   {"weight_bytes", weight_bytes},
                   {"dense_bytes", dense_bytes},
                   {"expert_bytes", expert_bytes},
                   {"state_bytes", graph.cache_values(sdk::CacheKind::kState) * sizeof(float)},
                   {"caches", caches}}
      .dump();
}

}  // namespace aprhost::bench

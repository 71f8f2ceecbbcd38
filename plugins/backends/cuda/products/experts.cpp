#include "plugins/backends/cuda/products/experts.hpp"

#include <algorithm>
#include <utility>

namespace aprhost::cuda {
namespace {

using sdk::Node;

// Whether a batch takes the f16 tensor cores. With fewer rows, most experts that are chosen have only one.
bool is_prompt(uint32_t row_count, uint32_t top_k, uint32_t expert_count) {
  return row_count > kGenerationPassRows && row_count * top_k >= expert_count;
}

// Only the last pass of each expert is not full.
uint32_t most_passes(uint32_t entry_count, uint32_t expert_count, uint32_t pass_rows) {
  return at_most(entry_count / pass_rows + expert_count, entry_count);
}

}  // namespace

Experts::Experts(const sdk::Graph& graph, const aprh_limits& limits, Memory& memory)
    : graph_(graph), memory_(memory) {
  size_t prompt_bytes = 0;
  for (const Node& node : graph.nodes) {
    if (node.op != sdk::Op::kExperts) continue;
    const uint32_t entries = limits.max_rows * node.top_k;
    const uint32_t expert_count = graph.input_width(node, 1);
    most_entries_ = std::max<size_t>(most_entries_, entries);
    if (limits.reproducible || !is_prompt(limits.max_rows, node.top_k, expert_count)) continue;
    prompt_bytes = std::max({prompt_bytes, prompt_scratch_bytes(limits.max_rows, node.width),
                             prompt_scratch_bytes(entries, graph.weight(node, 2).row_values())});
  }
  if (most_entries_ == 0) return;
  routes_ = {.experts = memory.allocate<uint32_t>(most_entries_),
             .shares = memory.allocate<float>(most_entries_),
             .places = memory.allocate<uint32_t>(most_entries_),
             .sources = memory.allocate<uint32_t>(most_entries_),
             .passes = memory.allocate<Pass>(most_entries_)};
  if (prompt_bytes != 0) prompt_scratch_ = memory.allocate<std::byte>(prompt_bytes);
}

float* Experts::scratch(bool is_hidden, uint32_t width) {
  const auto [entry, is_new] = values_.try_emplace({is_hidden, width});
  if (is_new) entry->second = memory_.allocate<float>(most_entries_ * stride_of(width));
  return entry->second;
}

Pipeline::Launch Experts::launch_for(const Node& node, const float* x, const float* scores,
                                     const Finish& finish, Weights& weights) {
  Routes routes = routes_;
  routes.expert_count = graph_.input_width(node, 1);
  routes.top_k = node.top_k;
  const sdk::Tensor& gate = graph_.weight(node, 0);
  const sdk::Tensor& up = graph_.weight(node, 1);
  const sdk::Tensor& down = graph_.weight(node, 2);
  const uint32_t hidden_width = down.row_values();
  float* hidden = scratch(true, hidden_width);
  float* results = scratch(false, node.width);

  std::vector<Product> products;
  const auto add = [&](const Input& input, const sdk::Tensor& first, const sdk::Tensor& second,
                       const Finish& end) {
    products.push_back({.input = input,
                        .matrices = {weights.matrix({{&first, &second}, end.distance})},
                        .finishes = {end},
                        .segment_count = 1,
                        .passes = routes.passes,
                        .least_passes = node.top_k});
  };
  const Input rows = {x, node.width, routes.sources};
  Finish gated = {.width = hidden_width, .activation = Activation::kSilu, .out = hidden};
  // The rows of a pair have one type.
  if (&gate.type() != &up.type()) {
    add(rows, up, up, {.width = hidden_width, .distance = 1, .out = hidden});
    gated.distance = 1;
    gated.multiplier = hidden;
  }
  add(rows, gate, gated.distance == 0 ? up : gate, gated);
  add({hidden, hidden_width}, down, down, {.width = node.width, .distance = 1, .out = results});
  uint32_t chunk_bytes = 0;
  for (const Product& product : products)
    chunk_bytes = std::max(chunk_bytes, product.matrices[0].chunk_bytes);

  return [=, normalizes = node.normalize != 0, scratch = prompt_scratch_](Queue& queue, const Shape& shape,
                                                                          const BatchView&) {
    const uint32_t entries = shape.row_count * routes.top_k;
    const bool has_many = scratch != nullptr && is_prompt(shape.row_count, routes.top_k, routes.expert_count);
    const uint32_t pass_rows =
        has_many ? expert_pass_rows(queue, entries / routes.expert_count, chunk_bytes) : kGenerationPassRows;
    choose_experts(queue, scores, normalizes, routes, shape.row_count);
    // The entries of a single row have different experts already.
    if (shape.row_count > 1) group_by_expert(queue, routes, pass_rows, shape.row_count);
    bool is_first = true;
    for (Product product : products) {
      product.row_count = shape.row_count;
      product.pass_count = most_passes(entries, routes.expert_count, pass_rows);
      if (has_many) {
        if (product.input.picks == nullptr) product.row_count = entries;
        expert_product(queue, product, pass_rows, scratch);
      } else {
        product.has_old_passes = !std::exchange(is_first, false);
        generation_product(queue, product);
      }
    }
    blend_experts(queue, results, routes, finish, shape.row_count);
  };
}

}  // namespace aprhost::cuda

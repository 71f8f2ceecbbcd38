#include "plugins/backends/cuda/multiplier.hpp"

#include <algorithm>

#include "aprhost/sdk/precision.hpp"

namespace aprhost::cuda {
namespace {

using PromptProduct = void (*)(Queue& queue, const Product& product, std::byte* scratch);

// Float weights in a model that amplifies errors get more than f16's bits. Null if only the generation kernel
// keeps all the bits of the weights.
PromptProduct prompt_product_for(const Product& product, bool amplifies_errors) {
  const std::span matrices(product.matrices, product.segment_count);
  if (!amplifies_errors || std::ranges::none_of(matrices, is_float, &Matrix::form)) return prompt_product;
  return std::ranges::count(matrices, Form::kF32, &Matrix::form) != 0 ? nullptr : precise_prompt_product;
}

}  // namespace

Multiplier::Multiplier(Context& context) : amplifies_errors_(sdk::amplifies_errors(context.graph)) {
  if (context.limits.reproducible || context.limits.max_rows <= kGenerationRows) return;
  uint32_t deepest = 0;
  for (const Node& node : context.graph.nodes) {
    if (node.op == Op::kMatmul) deepest = std::max(deepest, context.graph.input_width(node, 0));
  }
  const auto bytes_for = amplifies_errors_ ? precise_prompt_scratch_bytes : prompt_scratch_bytes;
  scratch_ = context.memory.allocate<std::byte>(bytes_for(context.limits.max_rows, deepest));
}

Multiplier::Launch Multiplier::launch_for(const Product& product) const {
  return [scratch = scratch_, for_prompts = prompt_product_for(product, amplifies_errors_)](
             Queue& queue, const Product& bound) {
    if (scratch != nullptr && for_prompts != nullptr && bound.row_count > kGenerationRows) {
      for_prompts(queue, bound, scratch);
    } else {
      generation_product(queue, bound);
    }
  };
}

}  // namespace aprhost::cuda

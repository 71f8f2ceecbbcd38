// Chooses the kernel of attention.
#include "plugins/backends/cuda/kernels/attention/attention.cuh"

namespace aprhost::cuda {

bool load_attention_kernels(const Queue& queue, const Cache& keys) {
  if (keys.is_f32) return load_float_attention(queue, keys.head_size);
  load_row_attention(queue, keys.head_size);
  load_span_attention(queue, keys.head_size);
  return false;
}

void attend(Queue& queue, const Attention& attention, const AttentionLimits& limits) {
  if (attention.keys.is_f32 && limits.has_tf32) return attend_floats(queue, attention, limits);
  if (attention.keys.is_f32) return attend_scalars(queue, attention, limits);
  if (attention.longest_span == 1) return attend_rows(queue, attention, limits);
  attend_spans(queue, attention, limits);
}

}  // namespace aprhost::cuda

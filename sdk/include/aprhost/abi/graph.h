/* The model graph. Each node yields one float value of shape [tokens, width], named by the node's index.
 * Inputs are earlier nodes; the last node is the logits. There are no strides or addresses: layout, fusion
 * and scratch belong to the backend.
 *
 * op              inputs   weights                 attributes        result, for one row at position p
 * embed           -        table[n, width]         -                 table[token]
 * embed_position  -        table[n, width]         -                 table[p]
 * matmul          x        w[width, in], bias?     -                 w x + bias
 * rms_norm        x        scale[width]            epsilon           x / sqrt(mean(x^2) + epsilon) * scale
 * layer_norm      x        scale, bias             epsilon           the same on x - mean(x), plus bias
 * rope            x        frequency[head_size/2]  head_size         see below
 * attention       q, k, v  -                       head_size, scale  see below
 * add, mul        a, b     -                       -                 element by element
 * silu            x        -                       -                 x / (1 + exp(-x))
 * gelu_tanh       x        -                       -                 GELU in its tanh form
 *
 * `head_size` is a u32; `epsilon` and `scale` are f32. Weights of rank 1 are f32.
 *
 * rope: in each head, element i and element i + head_size/2 turn by the angle p * frequency[i], which is a
 * float32 product, as in the code that models are trained with.
 *
 * attention: each such node has a cache of its own. The k and v of every row of the batch are stored first.
 * Then each head of q takes softmax(scale * q . k) v over positions 0 to p of its sequence. With H heads in
 * q and G in k and v, head h reads head h / (H / G). */
#ifndef APRHOST_ABI_GRAPH_H
#define APRHOST_ABI_GRAPH_H

#include "aprhost/abi/container.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct aprh_node {
  uint32_t struct_size;
  uint32_t width;
  aprh_str op;
  aprh_str name; /* For messages and traces. */
  const uint32_t* inputs;
  uint64_t input_count;
  const uint32_t* weights; /* Indexes into the graph's weights, which nodes may share. */
  uint64_t weight_count;
  const aprh_entry* attributes;
  uint64_t attribute_count;
} aprh_node;

typedef struct aprh_graph {
  uint32_t struct_size;
  uint32_t reserved; /* Zero. */
  const aprh_node* const* nodes;
  uint64_t node_count;
  const aprh_tensor* const* weights;
  uint64_t weight_count;
} aprh_graph;

#ifdef __cplusplus
}
#endif

#endif

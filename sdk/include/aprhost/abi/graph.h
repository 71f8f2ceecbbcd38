/* The model graph. Each node yields one float value of shape [tokens, width], named by the node's index.
 * Inputs are earlier nodes; the last node is the logits. There are no strides or addresses: layout, fusion
 * and scratch belong to the backend.
 *
 * op              inputs         weights              attributes          result, for one row at position p
 * embed           -              table[n, width]      -                   table[token]
 * embed_position  -              table[n, width]      -                   table[p]
 * matmul          x              w[width, in], bias?  -                   w x + bias
 * rms_norm        x              w[n]                 epsilon             x / sqrt(mean(x^2) + epsilon) * w
 * layer_norm      x              w[width], bias       epsilon             the same on x - mean(x), plus bias
 * rope            x              frequency[n]         head_size, gain?    see below
 * long_rope       x              short[n], long[n]    head_size, gain?,   see below
 *                                                     short_length
 * attention       q, k, v        -                    head_size, scale,   see below
 *                                                     window?, cap?
 * add, mul        a, b           -                    -                   element by element
 * silu            x              -                    -                   x / (1 + exp(-x))
 * gelu_tanh       x              -                    -                   GELU in its tanh form
 * sigmoid         x              -                    -                   1 / (1 + exp(-x))
 * scale           x              -                    scale               x * scale
 * softcap         x              -                    cap                 cap * tanh(x / cap)
 * slice           x              -                    offset?             `width` elements from `offset` on
 * experts         x, scores      gate, up, down       top_k, normalize?   see below
 * convolution     x              w[width, taps]       -                   see below
 * gated_delta     q, k, v, a, b  rate[H], bias[H]     head_size, scale,   see below
 *                                                     epsilon
 *
 * `epsilon`, `scale`, `gain` and `cap` are f32; the other attributes are u32. One marked '?' is absent where
 * it would have no effect. Weights of rank 1, and a convolution's, are f32.
 *
 * rms_norm: n divides the width, and each group of n elements is normalized on its own.
 *
 * rope: in each head, element i and element i + n turn by the angle p * frequency[i], which is a float32
 * product, as in the code that models are trained with, and are multiplied by `gain`. The elements from 2n on
 * stay as they are.
 *
 * long_rope: a rope with the frequencies `long` for the sequences that the batch marks as long, and `short`
 * for the others. The host marks those of more than `short_length` tokens, which is the same in all nodes.
 *
 * attention: the k and v of every row of the batch are stored in a cache first. Then each head of q takes
 * softmax(s) v, where s = scale * q . k, over positions 0 to p of its sequence; with `window`, over the last
 * `window` of those. With `cap`, s becomes cap * tanh(s / cap). With H heads in q and G in k and v, head h
 * reads head h / (H / G). Nodes with the same k and v have the same `window` and `head_size`, and share the
 * cache of the first of them.
 *
 * experts: with E elements in `scores`, gate and up are [E, n, width] and down is [E, width, n]. Of
 * softmax(scores) the `top_k` largest shares are kept, the lower index first among equals; with `normalize`
 * they are divided by their sum. The result is the sum over those of share * down (silu(gate x) * up x).
 *
 * convolution: element c is the sum over t of w[c, t] * x[c] at position p - (taps - 1) + t, where x is zero
 * before position 0. Its state is the last taps - 1 rows of x, the oldest first.
 *
 * gated_delta: a and b have H elements, v has H heads, and q and k have G heads of `head_size`; head h reads
 * head h % G of those, each divided by sqrt(sum of its squares + epsilon). Each head has a state S of
 * [head_size, width / H], which is zero before position 0, and for each position in turn:
 *   S = S * exp(rate[h] * log(1 + exp(a[h] + bias[h])))
 *   S = S + outer(k, (v - k S) * sigmoid(b[h]))
 *   result = scale * q S */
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

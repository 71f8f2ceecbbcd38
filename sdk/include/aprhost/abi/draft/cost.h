/* What a graph would cost in memory, so that the host can size the cache before it compiles the graph. A
 * backend may serve this table beside its main one; its manifest need not list it.
 *
 * The cache is sized to memory, so it may have fewer pages than the sequences could fill.
 *
 * A draft: a later release may replace it with a table of another id, and then stop asking for this one. */
#ifndef APRHOST_ABI_DRAFT_COST_H
#define APRHOST_ABI_DRAFT_COST_H

#include "aprhost/abi/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

#define APRH_COST_ID "aprhost.cost.draft/1"

/* Bytes of the device's memory, which for a CPU is the process's. Whatever its numbers of places, a program
 * takes at most
 *
 *   weight_bytes + mapped_bytes + working_bytes + the sum over the kinds of (places * place_bytes[kind]) */
typedef struct aprh_cost {
  uint32_t struct_size;
  /* Nonzero: the cache takes memory only up to the highest place that was written. Zero: all at once. */
  uint32_t cache_is_lazy;
  uint64_t weight_bytes; /* The program's own copies. */
  /* Weights that steps read from the host's tensors. Those of a file are page cache, which programs share. */
  uint64_t mapped_bytes;
  uint64_t working_bytes;  /* All the rest: activations, logits, scratch and what rounding loses. */
  uint64_t place_bytes[3]; /* By APRH_CACHE_*. Zero if the graph has no use for the kind. */
  uint64_t max_places[3];  /* The most that the device can address. Zero if only memory limits them. */
  /* What a program could take now, without swapping. Page cache counts as free, and so does the part of
   * another program's lazy cache that has not been written yet. */
  uint64_t free_bytes;
  /* The `max_rows` with which the device runs a long prompt fastest, whatever the limits have now. Zero
   * leaves it to the host. If it is more, the host asks for the cost again, and grants what the memory can
   * spare. */
  uint64_t preferred_rows;
} aprh_cost;

/* `append` copies the cost. */
typedef struct aprh_cost_sink {
  void* context;
  void (*append)(void* context, const aprh_cost* cost);
} aprh_cost_sink;

typedef struct aprh_cost_api {
  uint32_t struct_size;
  uint32_t reserved; /* Zero. */
  /* Appends the cost of compiling `graph` with `limits`, whose numbers of places it ignores. It answers even
   * if the graph does not fit, but may refuse what `compile` would refuse for another reason. It reads no
   * weights but those that decide the type of a cache. [one thread at a time per backend] */
  aprh_status (*cost)(aprh_backend* backend, const aprh_graph* graph, const aprh_limits* limits,
                      aprh_cost_sink* cost, aprh_error* error);
} aprh_cost_api;

#ifdef __cplusplus
}
#endif

#endif

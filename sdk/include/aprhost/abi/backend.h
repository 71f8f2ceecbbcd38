/* A backend compiles a graph once, then steps ragged batches through it.
 *
 * The host hands out the pages of the key/value cache; the backend owns their bytes. Page n names the same
 * APRH_PAGE_TOKENS positions in every attention node. A page may be reused without being cleared, and a
 * position may be written again: what lies past a row's position must not affect its result.
 *
 * Results never depend on the thread count. */
#ifndef APRHOST_ABI_BACKEND_H
#define APRHOST_ABI_BACKEND_H

#include "aprhost/abi/graph.h"

#ifdef __cplusplus
extern "C" {
#endif

#define APRH_BACKEND_ID "aprhost.backend/1"
#define APRH_PAGE_TOKENS 64

typedef struct aprh_backend aprh_backend;
typedef struct aprh_program aprh_program;

/* The host never exceeds these, so a program allocates all that it needs when it is compiled. */
typedef struct aprh_limits {
  uint32_t struct_size;
  uint32_t max_rows;      /* In one batch. */
  uint32_t max_outputs;   /* Rows of one batch that want logits. */
  uint32_t max_sequences; /* In one batch. */
  uint32_t max_positions; /* In one sequence. */
  uint32_t page_count;
  uint32_t thread_count; /* Zero leaves it to the backend. */
  /* Nonzero: a row's result depends neither on the rest of the batch nor on how a prompt was chunked. */
  uint32_t reproducible;
} aprh_limits;

/* Position p of a sequence is slot p % APRH_PAGE_TOKENS of page pages[p / APRH_PAGE_TOKENS]. */
typedef struct aprh_page_table {
  const uint32_t* pages;
  uint64_t page_count;
} aprh_page_table;

/* The rows of one sequence are adjacent and have consecutive positions. The host has checked every index. */
typedef struct aprh_batch {
  uint32_t struct_size;
  uint32_t row_count;
  const int32_t* tokens;
  const uint32_t* positions;
  const uint32_t* sequences; /* Indexes into `page_tables`. */
  const aprh_page_table* page_tables;
  const uint32_t* output_rows; /* Ascending. */
  uint32_t sequence_count;
  uint32_t output_count;
} aprh_batch;

typedef struct aprh_candidate {
  int32_t token;
  float logit;
} aprh_candidate;

/* The host's buffers for the results. `top_count` selects which one is filled. */
typedef struct aprh_output {
  uint32_t struct_size;
  uint32_t top_count;
  float* logits; /* [output_count, vocabulary], if `top_count` is zero. */
  /* [output_count, top_count], best first. Of equal logits the lower token wins. A NaN beats every number,
   * so that the host sees it. */
  aprh_candidate* top;
} aprh_output;

enum {
  APRH_DEVICE_CPU = 0,
  APRH_DEVICE_GPU = 1,
  APRH_DEVICE_SOFTWARE = 2 /* A GPU's interface on the CPU. It is used only when asked for. */
};

typedef struct aprh_device {
  uint32_t struct_size;
  uint32_t kind;
  aprh_str name; /* What `open` takes: "0", "1". */
  aprh_str description;
  uint64_t memory_bytes; /* Zero if it has no memory of its own. */
} aprh_device;

/* `append` copies the device. */
typedef struct aprh_device_sink {
  void* context;
  void (*append)(void* context, const aprh_device* device);
} aprh_device_sink;

typedef struct aprh_backend_api {
  uint32_t struct_size;
  uint32_t reserved; /* Zero. */
  /* Opens a device; the empty name picks the default one. Appends a few words on it to `description`, or
   * fails with APRH_BACKEND_UNAVAILABLE. [thread-safe] */
  aprh_status (*open)(aprh_str device, aprh_backend** backend, aprh_text_sink* description,
                      aprh_error* error);
  /* After its programs are destroyed. [any thread, once] */
  void (*close)(aprh_backend* backend);
  /* The graph and its weights outlive the program. [one thread at a time per backend] */
  aprh_status (*compile)(aprh_backend* backend, const aprh_graph* graph, const aprh_limits* limits,
                         aprh_program** program, aprh_error* error);
  /* [any thread, once] */
  void (*destroy)(aprh_program* program);
  /* Returns when `output` is filled. [one thread at a time per program] */
  aprh_status (*step)(aprh_program* program, const aprh_batch* batch, const aprh_output* output,
                      aprh_error* error);
  /* Lists the devices, the best first, or fails with APRH_BACKEND_UNAVAILABLE and the reason why there are
   * none. If null, there is one CPU device with the empty name. [thread-safe] */
  aprh_status (*list_devices)(aprh_device_sink* devices, aprh_error* error);
  /* These move the cache between backends. The neutral layout of a page's first `token_count` positions is,
   * for each attention node in the graph's order, its keys and then its values, each [token_count, width of
   * k] as the node received them. If either is null or fails, the host replays the tokens instead.
   * [one thread at a time per program] */
  aprh_status (*read_page)(aprh_program* program, uint32_t page, uint32_t token_count, float* out,
                           aprh_error* error);
  aprh_status (*write_page)(aprh_program* program, uint32_t page, uint32_t token_count, const float* in,
                            aprh_error* error);
} aprh_backend_api;

#ifdef __cplusplus
}
#endif

#endif

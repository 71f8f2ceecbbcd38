/* A backend compiles a graph once, then steps ragged batches through it.
 *
 * The host hands out the places of the cache; the backend owns their bytes. There are three kinds of place,
 * each numbered from zero. A page names the same APRH_PAGE_TOKENS positions in every attention node without a
 * window, a window page does so in every one with a window, and a state slot holds the state of every
 * convolution and gated_delta node. A place may be reused without being cleared, and a position may be
 * written again: what lies past a row's position or before its window must not affect its result. Sequences
 * may share the pages that none of them writes.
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
#define APRH_NO_STATE UINT32_MAX

enum { APRH_CACHE_PAGE = 0, APRH_CACHE_WINDOW_PAGE = 1, APRH_CACHE_STATE = 2 };

/* Where a backend that has the choice keeps its weights. No result depends on it. */
enum {
  APRH_WEIGHTS_AUTO = 0,   /* It copies those that `weight_room` holds. */
  APRH_WEIGHTS_MAPPED = 1, /* It computes from the mapped file wherever it can. */
  APRH_WEIGHTS_PACKED = 2  /* It copies them, or fails. */
};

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
  uint32_t window_page_count;
  uint32_t state_count;
  uint32_t weights;  /* APRH_WEIGHTS_* */
  uint32_t reserved; /* Zero. */
  /* The bytes of memory that the weights can have, as copies and as page cache together. Zero for no limit.
   */
  uint64_t weight_room;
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
  /* Like `page_tables`, for attention with a window. Entries that lie before every window of the batch name
   * some page, perhaps one that is being written. Null if the graph has no window. */
  const aprh_page_table* window_tables;
  /* By sequence: the slot with the state before its first row. Not read if that row is at position 0. Null,
   * like `end_states`, if the graph has no state. */
  const uint32_t* start_states;
  /* By row: the slot that receives the state after it, or APRH_NO_STATE. A sequence's last row has one. A
   * slot that a row names is named by no other row, and starts no other sequence. It may start the row's own
   * sequence; no other starting state changes. */
  const uint32_t* end_states;
  /* By sequence: 1 if long_rope takes its long frequencies, else 0. The host computes a sequence again when
   * this changes. It may be null if the graph has no long_rope. */
  const uint8_t* long_sequences;
} aprh_batch;

typedef struct aprh_candidate {
  int32_t token;
  float logit;
} aprh_candidate;

/* `append` copies the result of a node, whose rows start `row_stride` floats apart. */
typedef struct aprh_value_sink {
  void* context;
  void (*append)(void* context, uint32_t node, const float* values, uint64_t row_stride);
} aprh_value_sink;

/* The host's buffers for the results. `top_count` selects which one is filled. */
typedef struct aprh_output {
  uint32_t struct_size;
  uint32_t top_count;
  float* logits; /* [output_count, vocabulary], if `top_count` is zero. */
  /* [output_count, top_count], best first. Of equal logits the lower token wins. A NaN beats every number,
   * so that the host sees it. */
  aprh_candidate* top;
  /* If not null, every row wants logits, and the backend hands over the results of those nodes that it has,
   * each once and in any order, on the calling thread. It may leave out any, and this changes no result. */
  aprh_value_sink* values;
} aprh_output;

enum {
  APRH_DEVICE_CPU = 0,
  APRH_DEVICE_GPU = 1,
  APRH_DEVICE_SOFTWARE = 2 /* A GPU's interface on the CPU. It is used only when asked for. */
};

enum {
  /* A GPU that shares the CPU's memory. It is the default only where it measures faster than the CPU. */
  APRH_DEVICE_INTEGRATED = 1,
  /* Another backend is likely to be faster on it, so the devices of the same kind without this come first. */
  APRH_DEVICE_SECOND_CHOICE = 2
};

typedef struct aprh_device {
  uint32_t struct_size;
  uint32_t kind;
  aprh_str name; /* What `open` takes: "0", "1". */
  aprh_str description;
  uint64_t memory_bytes; /* Zero if it has no memory of its own. */
  /* The names and versions of the driver and of any library that computes. When this changes, the host checks
   * the backend's results again. */
  aprh_str driver;
  uint32_t flags;    /* APRH_DEVICE_INTEGRATED, APRH_DEVICE_SECOND_CHOICE */
  uint32_t reserved; /* Zero. */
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
  /* These move one place of the cache, of the kind APRH_CACHE_*, between backends. Its neutral layout follows
   * the graph's order. A page has, for each cache of its kind, the keys and then the values of its first
   * `token_count` positions, each [token_count, width of k] as the node received them. A state slot has each
   * node's state, and `token_count` is 1. If either is null or fails, the host replays the tokens instead.
   * [one thread at a time per program] */
  aprh_status (*read_cache)(aprh_program* program, uint32_t kind, uint32_t place, uint32_t token_count,
                            float* out, aprh_error* error);
  aprh_status (*write_cache)(aprh_program* program, uint32_t kind, uint32_t place, uint32_t token_count,
                             const float* in, aprh_error* error);
} aprh_backend_api;

#ifdef __cplusplus
}
#endif

#endif

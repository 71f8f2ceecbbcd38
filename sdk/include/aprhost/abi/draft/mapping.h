/* Where a tensor's rows lie in a mapped file, so that a backend can compute from them without a copy. Ask a
 * tensor's `query` for this table.
 *
 * `read` vouches for the bytes that it copies, and a mapping cannot. So whoever reads mapped rows must,
 * before it hands out anything that follows from them:
 * - call `verify` on their files, after the last read;
 * - look at 8 bytes at both ends of each stretch that it has read, and every APRH_MAPPING_SAMPLE_BYTES
 * between. If any are all zeros, pass those rows through `read` once, which refuses the hole that an
 * interrupted download leaves.
 *
 * A draft: a later release may replace it with a table of another id, and then stop serving this one. */
#ifndef APRHOST_ABI_DRAFT_MAPPING_H
#define APRHOST_ABI_DRAFT_MAPPING_H

#include "aprhost/abi/container.h"

#ifdef __cplusplus
extern "C" {
#endif

#define APRH_MAPPING_ID "aprhost.mapping.draft/1"
#define APRH_MAPPING_SAMPLE_BYTES 8192

/* It lives as long as its tensors. Bytes that the file has lost read as zeros, and raise no signal. */
typedef struct aprh_mapped_file {
  const void* context;
  /* Fails if the mapping may ever have shown other bytes than the file had when it was opened.
   * [thread-safe] */
  aprh_status (*verify)(const void* context, aprh_error* error);
} aprh_mapped_file;

/* Consecutive rows of a tensor, at even distances. The bytes between them can be read too. */
typedef struct aprh_mapped_rows {
  const void* data;             /* The first, perhaps unaligned. Null if it is made on demand. */
  uint64_t row_count;           /* At least one, unless `data` is null. */
  uint64_t stride;              /* In bytes, from one row to the next. At least a row's size. */
  const aprh_mapped_file* file; /* Null if they are in memory that never changes. */
} aprh_mapped_rows;

typedef struct aprh_mapping_api {
  uint32_t struct_size;
  uint32_t reserved; /* Zero. */
  /* Gives the run of rows that starts at `first_row`. `context` is the tensor's. With `will_read` zero, it
   * reads no weights, and the rows must not be read either. Otherwise it first makes the checks that need
   * a whole tensor, such as that of a hash, once. [thread-safe] */
  aprh_status (*locate)(void* context, uint64_t first_row, uint32_t will_read, aprh_mapped_rows* rows,
                        aprh_error* error);
} aprh_mapping_api;

#ifdef __cplusplus
}
#endif

#endif

/* What every format reads and writes. It is immutable and lives as its call says. Numbers: little-endian. */
#ifndef APRHOST_ABI_CONTAINER_H
#define APRHOST_ABI_CONTAINER_H

#include "aprhost/abi/base.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  APRH_VALUE_U8 = 0,
  APRH_VALUE_I8 = 1,
  APRH_VALUE_U16 = 2,
  APRH_VALUE_I16 = 3,
  APRH_VALUE_U32 = 4,
  APRH_VALUE_I32 = 5,
  APRH_VALUE_F32 = 6,
  APRH_VALUE_BOOL = 7, /* One byte, 0 or 1. */
  APRH_VALUE_STRING = 8,
  APRH_VALUE_ARRAY = 9,
  APRH_VALUE_U64 = 10,
  APRH_VALUE_I64 = 11,
  APRH_VALUE_F64 = 12
};

/* An exactly typed value.
 *   a number or bool:     `data` points at it, perhaps unaligned; `count` is 1
 *   a string:             `data` points at `count` bytes
 *   an array of numbers:  `data` points at `count` of them, packed, perhaps unaligned
 *   an array of strings:  `data` is an aprh_str[count]
 *   an array of arrays:   `data` is an aprh_value[count] */
typedef struct aprh_value {
  uint32_t type;
  uint32_t element_type; /* Of an array; else zero. */
  uint64_t count;
  const void* data;
} aprh_value;

typedef struct aprh_entry {
  aprh_str key;
  aprh_value value;
} aprh_entry;

/* A row-major tensor. A row is the last dimension, and holds whole blocks of the type. A linear weight is
 * [outputs, inputs]. */
typedef struct aprh_tensor {
  uint32_t struct_size;
  uint32_t rank;
  const uint64_t* shape;
  aprh_str name;
  aprh_str type; /* "f32", "bf16", "q4_k", ...: see aprhost/sdk/tensor_type.hpp. */
  /* All rows, perhaps unaligned; or null if they are made on demand. */
  const void* data;
  void* context;
  /* Copies rows to the caller's `out`. May be null unless `data` is. [thread-safe] */
  aprh_status (*read)(void* context, uint64_t first_row, uint64_t row_count, void* out, aprh_error* error);
  /* Says that rows will not be read again soon, so their pages may leave memory. They stay readable.
   * May be null. [thread-safe] */
  void (*evict)(void* context, uint64_t first_row, uint64_t row_count);
  /* The tensor's table with this id, or null. It is null too if `tensor` is a copy that has been given
   * another `read`. Tables live as long as the process. May be null. [thread-safe] */
  const void* (*query)(const struct aprh_tensor* tensor, aprh_str id);
} aprh_tensor;

/* A file that belongs to the model, under its Hugging Face name: "config.json", "tokenizer.model". */
typedef struct aprh_asset {
  aprh_str name;
  aprh_str content;
} aprh_asset;

typedef struct aprh_container {
  uint32_t struct_size;
  uint32_t reserved; /* Zero. */
  /* Whose conventions the names, keys and row order follow: "gguf", "huggingface", ... */
  aprh_str dialect;
  const aprh_entry* metadata;
  uint64_t metadata_count;
  const aprh_tensor* const* tensors;
  uint64_t tensor_count;
  const aprh_asset* assets;
  uint64_t asset_count;
} aprh_container;

#ifdef __cplusplus
}
#endif

#endif

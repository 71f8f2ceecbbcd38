/* A tokenizer plugin implements one algorithm. It parses no files: the host turns every source into the
 * description below, and opens the plugin only if its manifest lists the algorithm and every step.
 * docs/tokenizers.md names the algorithms, the steps and their attributes. */
#ifndef APRHOST_ABI_TOKENIZER_H
#define APRHOST_ABI_TOKENIZER_H

#include "aprhost/abi/base.h"

#ifdef __cplusplus
extern "C" {
#endif

#define APRH_TOKENIZER_ID "aprhost.tokenizer/1"

typedef struct aprh_tokenizer aprh_tokenizer;

/* What a token is. One with neither of the first two flags is never made, and decodes to nothing. */
enum {
  APRH_TOKEN_LEARNED = 1 << 0,     /* The algorithm may make it. */
  APRH_TOKEN_ADDED = 1 << 1,       /* Found in the text before the algorithm runs. The rest qualify this. */
  APRH_TOKEN_SPECIAL = 1 << 2,     /* A control token. */
  APRH_TOKEN_LSTRIP = 1 << 3,      /* Takes the whitespace before it. */
  APRH_TOKEN_RSTRIP = 1 << 4,      /* Takes the whitespace after it. */
  APRH_TOKEN_SINGLE_WORD = 1 << 5, /* Not found inside a word. */
  APRH_TOKEN_NORMALIZED = 1 << 6,  /* Found in the normalized text, after being normalized itself. */
  APRH_TOKEN_VERBATIM = 1 << 7     /* With NORMALIZED: its piece is in normal form already. */
};

/* Of the adjacent pairs that have a merge, the lowest rank goes first, and of equal ranks the leftmost. */
typedef struct aprh_merge {
  int32_t left;
  int32_t right;
  int32_t result;
  uint32_t rank;
} aprh_merge;

/* Numbers are in decimal, and flags are "true" or "false". */
typedef struct aprh_step_attribute {
  aprh_str key;
  aprh_str value;
} aprh_step_attribute;

typedef struct aprh_step {
  aprh_str name;
  const aprh_step_attribute* attributes;
  uint64_t attribute_count;
} aprh_step;

/* The host has checked every id in it. */
typedef struct aprh_tokenizer_description {
  uint32_t struct_size;
  uint32_t token_count;
  aprh_step algorithm;
  const aprh_str* pieces;   /* [token_count] */
  const uint8_t* flags;     /* [token_count] of APRH_TOKEN_* */
  const double* scores;     /* [token_count] log-probabilities, or null. */
  const aprh_merge* merges; /* By ascending rank. Of two for one pair the later counts. */
  uint64_t merge_count;
  /* In the order in which they run: "normalizer.*", "pre_tokenizer.*", "post_processor.*", "decoder.*". */
  const aprh_step* steps;
  uint64_t step_count;
  /* What goes before and after the text's tokens when `add_special` is set. */
  const int32_t* prefix;
  uint64_t prefix_count;
  const int32_t* suffix;
  uint64_t suffix_count;
  /* Ascending. Added tokens that stand for ordinary text, such as "<table>", and so are never markup. */
  const int32_t* ordinary;
  uint64_t ordinary_count;
} aprh_tokenizer_description;

/* Whose text it is. Markup is an added token that is neither special nor ordinary, has several characters,
 * and has punctuation or a symbol among them. Other added tokens that are not special are found in any
 * text. */
enum {
  APRH_ORIGIN_TEMPLATE = 0,  /* Special tokens and markup are found. */
  APRH_ORIGIN_ASSISTANT = 1, /* Markup is found. */
  APRH_ORIGIN_MESSAGE = 2    /* Neither is. */
};

typedef struct aprh_text_span {
  uint64_t begin; /* Bytes. */
  uint64_t end;
  uint32_t origin;
  uint32_t reserved; /* Zero. */
} aprh_text_span;

typedef struct aprh_encode_request {
  uint32_t struct_size;
  uint32_t add_special;
  aprh_str text; /* Valid UTF-8. */
  /* Ascending, disjoint and not empty. Text outside them is the template's. */
  const aprh_text_span* spans;
  uint64_t span_count;
  /* Null, or receives the bytes that no token spells: those that are dropped or become the unknown token. */
  aprh_text_sink* lost;
} aprh_encode_request;

/* Receives tokens from a call, on the calling thread. `append` copies them. */
typedef struct aprh_token_sink {
  void* context;
  void (*append)(void* context, const int32_t* tokens, uint64_t count);
} aprh_token_sink;

/* One stream of tokens. The host owns it and starts `scratch`, which is the plugin's, at zero. */
typedef struct aprh_decode_state {
  uint32_t continues; /* Nonzero: the stream follows other text, so a leading space is kept. */
  uint32_t reserved;  /* Zero. */
  uint8_t scratch[56];
} aprh_decode_state;

#define APRH_END_OF_TOKENS (-1)

typedef struct aprh_tokenizer_api {
  uint32_t struct_size;
  uint32_t reserved; /* Zero. */
  /* Copies what it needs of `description`. [thread-safe] */
  aprh_status (*open)(const aprh_tokenizer_description* description, aprh_tokenizer** tokenizer,
                      aprh_error* error);
  /* After the last call with this tokenizer has returned. [any thread, once] */
  void (*close)(aprh_tokenizer* tokenizer);
  /* Appends the tokens of the text to `out`. [thread-safe] */
  aprh_status (*encode)(const aprh_tokenizer* tokenizer, const aprh_encode_request* request,
                        aprh_token_sink* out, aprh_error* error);
  /* Appends the bytes of the stream's next token, which is learned, added or APRH_END_OF_TOKENS. They need
   * not be whole characters: the host assembles those. [one thread at a time per state] */
  aprh_status (*decode)(const aprh_tokenizer* tokenizer, aprh_decode_state* state, int32_t token,
                        aprh_text_sink* out, aprh_error* error);
} aprh_tokenizer_api;

#ifdef __cplusplus
}
#endif

#endif

/* A tokenizer in plain C: each word between spaces is one token. Opening the library leaves a mark. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "aprhost/abi/tokenizer.h"

#ifndef BUILT_FOR_ABI
#define BUILT_FOR_ABI APRH_ABI_VERSION
#endif
#define TEXT(literal) \
  { literal, sizeof(literal) - 1 }

struct aprh_tokenizer {
  int32_t count;
  char words[16][16];
};

__attribute__((constructor)) static void leave_mark(void) {
  const char* path = getenv("APRHOST_TEST_MARK");
  FILE* file = path != NULL ? fopen(path, "a") : NULL;
  if (file == NULL) return;
  fputs(APRH_PLUGIN_ID "\n", file);
  fclose(file);
}

static int equals(aprh_str text, const char* other) {
  return text.size == strlen(other) && memcmp(text.data, other, text.size) == 0;
}

static aprh_status open_words(const aprh_tokenizer_description* description, aprh_tokenizer** tokenizer,
                              aprh_error* error) {
  aprh_tokenizer* self = description->token_count <= 16 ? calloc(1, sizeof *self) : NULL;
  if (self == NULL) {
    error->append(error->context, (aprh_str)TEXT("too many words"));
    return APRH_CANNOT_LOAD;
  }
  for (; self->count < (int32_t)description->token_count; ++self->count) {
    const aprh_str piece = description->pieces[self->count];
    snprintf(self->words[self->count], sizeof self->words[0], "%.*s", (int)piece.size, piece.data);
  }
  *tokenizer = self;
  return APRH_OK;
}

static void close_words(aprh_tokenizer* self) { free(self); }

/* A word that it does not know gets an id past the vocabulary, which the host must catch. */
static aprh_status encode(const aprh_tokenizer* self, const aprh_encode_request* request,
                          aprh_token_sink* out, aprh_error* error) {
  (void)error;
  const aprh_str text = request->text;
  for (uint64_t begin = 0, end = 0; begin < text.size; begin = ++end) {
    while (end < text.size && text.data[end] != ' ') ++end;
    int32_t token = 0;
    while (token < self->count && !equals((aprh_str){text.data + begin, end - begin}, self->words[token]))
      ++token;
    out->append(out->context, &token, 1);
  }
  return APRH_OK;
}

static aprh_status decode(const aprh_tokenizer* self, aprh_decode_state* state, int32_t token,
                          aprh_text_sink* out, aprh_error* error) {
  (void)error;
  if (token == APRH_END_OF_TOKENS) return APRH_OK;
  if (state->continues || state->scratch[0]) out->append(out->context, (aprh_str)TEXT(" "));
  state->scratch[0] = 1;
  out->append(out->context, (aprh_str){self->words[token], strlen(self->words[token])});
  return APRH_OK;
}

static const void* query(aprh_str id) {
  static const aprh_tokenizer_api api = {sizeof api, 0, open_words, close_words, encode, decode};
  return equals(id, APRH_TOKENIZER_ID) ? &api : NULL;
}

const aprh_plugin* aprh_plugin_entry(const aprh_host* host) {
  (void)host;
  static const aprh_plugin plugin = {sizeof plugin,          BUILT_FOR_ABI,
                                     TEXT(APRH_PLUGIN_ID),   TEXT(APRH_PLUGIN_VERSION),
                                     TEXT(APRH_PLUGIN_KIND), query};
  return &plugin;
}

/* A tokenizer in plain C: Hugging Face's WordLevel, in which each word between white space is one token.
 *
 *   aprhost tokenize model -p "hello world" */
#include <stdlib.h>
#include <string.h>

#include "aprhost/abi/tokenizer.h"

#define TEXT(literal) \
  { literal, sizeof(literal) - 1 }

typedef struct {
  aprh_str piece; /* First, so that words compare as strings. */
  int32_t token;
} word;

struct aprh_tokenizer {
  char* bytes;      /* Of all pieces. */
  aprh_str* pieces; /* By token. */
  word* words;      /* The ordinary ones, sorted; and after them the special ones. */
  size_t word_count, special_count;
  int32_t unknown;
  int32_t* ends; /* The description's prefix, then its suffix. */
  uint64_t prefix_count, suffix_count;
};

static int compare(const void* left, const void* right) {
  const aprh_str *a = left, *b = right;
  if (a->size != b->size) return a->size < b->size ? -1 : 1;
  return a->size == 0 ? 0 : memcmp(a->data, b->data, a->size);
}

static int equals(aprh_str text, const char* other) {
  return compare(&text, &(aprh_str){other, strlen(other)}) == 0;
}

static aprh_status refuse(aprh_error* error, aprh_status status, const char* reason) {
  error->append(error->context, (aprh_str){reason, strlen(reason)});
  return status;
}

static void close_words(aprh_tokenizer* self) {
  free(self->bytes);
  free(self->pieces);
  free(self->words);
  free(self->ends);
  free(self);
}

/* What is not implemented is refused, since ignoring it would give wrong ids. */
static const char* unsupported(const aprh_tokenizer_description* d) {
  if (d->algorithm.attribute_count != 1 || !equals(d->algorithm.attributes[0].key, "unk_id"))
    return "it needs an unknown token, and takes no other attribute";
  if (d->step_count != 1 || d->steps[0].attribute_count != 0) return "its one step is WhitespaceSplit";
  for (uint32_t i = 0; i < d->token_count; ++i) {
    if ((d->flags[i] & ~APRH_TOKEN_LEARNED) != 0 &&
        (d->flags[i] & ~APRH_TOKEN_LEARNED) != (APRH_TOKEN_ADDED | APRH_TOKEN_SPECIAL))
      return "its added tokens must be special, and have no other flag";
  }
  return NULL;
}

/* The description is only borrowed, so all that is needed later is copied. */
static aprh_status open_words(const aprh_tokenizer_description* d, aprh_tokenizer** tokenizer,
                              aprh_error* error) {
  if (unsupported(d) != NULL) return refuse(error, APRH_CANNOT_LOAD, unsupported(d));
  size_t byte_count = 1;
  for (uint32_t i = 0; i < d->token_count; ++i) byte_count += d->pieces[i].size;
  aprh_tokenizer* self = calloc(1, sizeof *self);
  if (self == NULL) return refuse(error, APRH_FAILED, "out of memory");
  self->bytes = malloc(byte_count);
  self->pieces = calloc(d->token_count, sizeof(aprh_str));
  self->words = calloc(d->token_count, sizeof(word));
  self->ends = calloc(d->prefix_count + d->suffix_count + 1, sizeof(int32_t));
  if (!self->bytes || !self->pieces || !self->words || !self->ends) {
    close_words(self);
    return refuse(error, APRH_FAILED, "out of memory");
  }

  char* next = self->bytes;
  for (uint32_t i = 0; i < d->token_count; next += d->pieces[i++].size) {
    self->pieces[i] = (aprh_str){next, d->pieces[i].size};
    if (d->pieces[i].size != 0) memcpy(next, d->pieces[i].data, d->pieces[i].size);
    if (d->flags[i] == APRH_TOKEN_LEARNED)
      self->words[self->word_count++] = (word){self->pieces[i], (int32_t)i};
  }
  qsort(self->words, self->word_count, sizeof(word), compare);
  for (uint32_t i = 0; i < d->token_count; ++i) {
    if (d->flags[i] & APRH_TOKEN_SPECIAL)
      self->words[self->word_count + self->special_count++] = (word){self->pieces[i], (int32_t)i};
  }
  const aprh_str digits = d->algorithm.attributes[0].value;
  for (uint64_t i = 0; i < digits.size; ++i) self->unknown = 10 * self->unknown + (digits.data[i] - '0');
  for (; self->prefix_count < d->prefix_count; ++self->prefix_count)
    self->ends[self->prefix_count] = d->prefix[self->prefix_count];
  for (; self->suffix_count < d->suffix_count; ++self->suffix_count)
    self->ends[d->prefix_count + self->suffix_count] = d->suffix[self->suffix_count];
  *tokenizer = self;
  return APRH_OK;
}

/* The length of the white space character that starts there, or zero. The text is valid UTF-8. */
static uint64_t space_at(const char* text) {
  const unsigned char* c = (const unsigned char*)text;
  if (c[0] == ' ' || (c[0] >= '\t' && c[0] <= '\r')) return 1;
  if (c[0] == 0xC2) return c[1] == 0x85 || c[1] == 0xA0 ? 2 : 0;
  if (c[0] < 0xE1 || c[0] > 0xE3) return 0;
  const int code = (c[0] & 15) << 12 | (c[1] & 63) << 6 | (c[2] & 63);
  const int is_space = code == 0x1680 || (code >= 0x2000 && code <= 0x200A) || code == 0x2028 ||
                       code == 0x2029 || code == 0x202F || code == 0x205F || code == 0x3000;
  return is_space ? 3 : 0;
}

/* The longest special token that starts there. Only the template's text may make one. */
static const word* special_at(const aprh_tokenizer* self, const aprh_encode_request* request, uint64_t at) {
  const word* best = NULL;
  for (size_t i = 0; i < self->special_count; ++i) {
    const word* special = &self->words[self->word_count + i];
    const uint64_t size = special->piece.size;
    int found = size > (best ? best->piece.size : 0) && size <= request->text.size - at &&
                memcmp(request->text.data + at, special->piece.data, size) == 0;
    for (uint64_t s = 0; found && s < request->span_count; ++s) {
      const aprh_text_span span = request->spans[s];
      found = span.origin == APRH_ORIGIN_TEMPLATE || span.end <= at || span.begin >= at + size;
    }
    if (found) best = special;
  }
  return best;
}

static aprh_status encode(const aprh_tokenizer* self, const aprh_encode_request* request,
                          aprh_token_sink* out, aprh_error* error) {
  (void)error;
  const aprh_str text = request->text;
  if (request->add_special) out->append(out->context, self->ends, self->prefix_count);
  for (uint64_t begin = 0, at = 0; at <= text.size;) {
    const word* special = at < text.size ? special_at(self, request, at) : NULL;
    const uint64_t gap = at == text.size ? 1 : special ? special->piece.size : space_at(text.data + at);
    if (gap != 0 && begin < at) {
      const aprh_str piece = {text.data + begin, at - begin};
      const word* found = bsearch(&piece, self->words, self->word_count, sizeof(word), compare);
      out->append(out->context, found ? &found->token : &self->unknown, 1);
    }
    if (special) out->append(out->context, &special->token, 1);
    at += gap != 0 ? gap : 1;
    if (gap != 0) begin = at;
  }
  if (request->add_special) out->append(out->context, self->ends + self->prefix_count, self->suffix_count);
  return APRH_OK;
}

/* All that a stream remembers is in `state`, so any number of them can run at once. */
static aprh_status decode(const aprh_tokenizer* self, aprh_decode_state* state, int32_t token,
                          aprh_text_sink* out, aprh_error* error) {
  (void)error;
  if (token == APRH_END_OF_TOKENS) return APRH_OK;
  if (state->continues || state->scratch[0]) out->append(out->context, (aprh_str)TEXT(" "));
  state->scratch[0] = 1;
  out->append(out->context, self->pieces[token]);
  return APRH_OK;
}

static const void* query(aprh_str id) {
  static const aprh_tokenizer_api api = {sizeof api, 0, open_words, close_words, encode, decode};
  return equals(id, APRH_TOKENIZER_ID) ? &api : NULL;
}

/* aprhost_add_plugin defines the three names, and writes the same ones to the manifest. */
const aprh_plugin* aprh_plugin_entry(const aprh_host* host) {
  (void)host;
  static const aprh_plugin plugin = {sizeof plugin,          APRH_ABI_VERSION,
                                     TEXT(APRH_PLUGIN_ID),   TEXT(APRH_PLUGIN_VERSION),
                                     TEXT(APRH_PLUGIN_KIND), query};
  return &plugin;
}

/* A plugin of any kind that passes each call on to the library APRHOST_TEST_INNER. It is built from the
 * frozen headers of version 1. APRHOST_TEST_TWIST makes it wrong in one way, or makes it stand for another
 * release: with "shorter" or "longer", every struct that passes in either direction has another size. */
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "aprhost/abi/backend.h"
#include "aprhost/abi/format.h"
#include "aprhost/abi/stage.h"
#include "aprhost/abi/tokenizer.h"

#define TEXT(literal) \
  { literal, sizeof(literal) - 1 }

static const char* twist = "";
static aprh_format_api format;
static aprh_format_writer writer;
static aprh_tokenizer_api tokenizer;
static aprh_backend_api backend;
static aprh_stage_api stage;

static int is(const char* name) { return strcmp(twist, name) == 0; }
static int equals(aprh_str text, const char* other) {
  return text.size == strlen(other) && memcmp(text.data, other, text.size) == 0;
}

/* Adds a byte to the file APRHOST_TEST_WAITS_WHILE, if that exists, and waits until it has gone. */
static void wait_if_asked(void) {
  const char* sign = getenv("APRHOST_TEST_WAITS_WHILE");
  const int file = sign != NULL ? open(sign, O_WRONLY | O_APPEND) : -1;
  if (file < 0) return;
  if (write(file, ".", 1) != 1) abort();
  close(file);
  while (access(sign, F_OK) == 0) nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
}

/* Never freed, since the copies must live as long as whatever they describe. */
static void* allocate(size_t size) {
  static uint64_t arena[1 << 24];
  static atomic_size_t used;
  const size_t start = atomic_fetch_add(&used, size / 8 + 1);
  if (start + size / 8 + 1 > sizeof arena / 8) abort();
  return &arena[start];
}

/* A copy with nonsense after it. A shorter one lacks the fields at its end that are zero. */
static void* resized(const void* original, uint32_t size) {
  const uint32_t grown = is("longer") ? 256 : 0; /* Zeros, for the fields that there are by now. */
  char* copy = memset(allocate(size + grown + 64), 0xAB, size + grown + 64);
  memset(copy + size, 0, grown);
  while (is("shorter") && size > 8 && memcmp((const char*)original + size - 8, &(uint64_t){0}, 8) == 0)
    size -= 8;
  memcpy(copy, original, size);
  if (is("longer")) size += grown + 64;
  return memcpy(copy, &size, sizeof size);
}
#define RESIZED(pointer) resized(pointer, sizeof *(pointer))

static aprh_status read_by_place(void* context, uint64_t first, uint64_t count, void* out,
                                 aprh_error* error) {
  const aprh_tensor* inner = context;
  const aprh_status status = inner->read(inner->context, first, count, out, error);
  if (is("depends-on-the-piece")) *(char*)out ^= 1;
  return is("hides-read-errors") ? APRH_OK : status;
}

static const aprh_tensor* const* pass_tensors(const aprh_tensor* const* tensors, uint64_t count) {
  const aprh_tensor** copies = allocate(count * sizeof *copies);
  for (uint64_t i = 0; i < count; ++i) {
    aprh_tensor tensor = *tensors[i];
    tensor.evict = NULL;
    tensor.context = tensor.data == NULL ? (void*)tensors[i] : NULL;
    tensor.read = tensor.data == NULL ? read_by_place : NULL;
    copies[i] = RESIZED(&tensor);
  }
  return copies;
}

static const aprh_container* pass_container(const aprh_container* original) {
  aprh_container container = *original;
  container.tensors = pass_tensors(container.tensors, container.tensor_count);
  return RESIZED(&container);
}

static aprh_status open_file(aprh_str path, aprh_format_file** file, const aprh_container** container,
                             aprh_error* error) {
  static const aprh_container nothing = {sizeof nothing, 0, TEXT("gguf")};
  const aprh_status status = format.open(path, file, container, error);
  if (status == APRH_OK) *container = pass_container(*container);
  if (status != APRH_OK && is("crashes")) abort();
  while (status != APRH_OK && is("hangs")) pause();
  if (status == APRH_OK || !is("opens-anything")) return status;
  *file = NULL;
  *container = &nothing;
  return APRH_OK;
}

static void close_file(aprh_format_file* file) {
  if (file != NULL) format.close(file);
}

static aprh_status (*host_write)(void*, aprh_str, uint64_t, aprh_str, aprh_error*);

/* The file has its size, but what belongs past the first MiB is zeros. */
static aprh_status write_zeros(void* context, aprh_str file, uint64_t offset, aprh_str bytes,
                               aprh_error* error) {
  if (offset >= 1 << 20) bytes.data = allocate(bytes.size);
  return host_write(context, file, offset, bytes, error);
}

static aprh_status write_file(const aprh_container* original, const aprh_format_output* output,
                              aprh_error* error) {
  aprh_container container = *original;
  container.tensor_count -= is("loses-a-tensor");
  aprh_format_output passed = *output;
  if (is("zeroes-past-a-mebibyte")) {
    host_write = output->write;
    passed.write = write_zeros;
  }
  if (is("loses-a-ninth-tensor") && container.tensor_count > 8) --container.tensor_count;
  const aprh_status status = writer.write(pass_container(&container), RESIZED(&passed), error);
  return status == APRH_IO_ERROR && is("hides-write-errors") ? APRH_OK : status;
}

static _Thread_local int has_opened;

static aprh_status open_tokenizer(const aprh_tokenizer_description* description, aprh_tokenizer** opened,
                                  aprh_error* error) {
  has_opened = 1;
  return tokenizer.open(RESIZED(description), opened, error);
}

static aprh_status encode(const aprh_tokenizer* self, const aprh_encode_request* original,
                          aprh_token_sink* out, aprh_error* error) {
  aprh_encode_request request = *original;
  if (request.text.size >= 4 && memcmp(request.text.data, "held", 4) == 0) wait_if_asked();
  if (is("ignores-spans")) request.span_count = 0;
  if (is("needs-its-own-thread") && !has_opened) request.text.size = 0;
  if (is("drops-a-letter") && request.text.size > 0 && request.text.data[request.text.size - 1] >= 'a' &&
      request.text.data[request.text.size - 1] <= 'z')
    --request.text.size;
  return tokenizer.encode(self, RESIZED(&request), out, error);
}

/* With the twist, a token waits for the next call, which may be another stream's. */
static aprh_status decode(const aprh_tokenizer* self, aprh_decode_state* state, int32_t token,
                          aprh_text_sink* out, aprh_error* error) {
  static _Thread_local int32_t held = APRH_END_OF_TOKENS;
  if (is("mixes-streams")) {
    if (held != APRH_END_OF_TOKENS) tokenizer.decode(self, state, held, out, error);
    held = token;
    if (token != APRH_END_OF_TOKENS) return APRH_OK;
  }
  return tokenizer.decode(self, state, token, out, error);
}

static aprh_status compile(aprh_backend* self, const aprh_graph* original, const aprh_limits* limits,
                           aprh_program** program, aprh_error* error) {
  wait_if_asked();
  aprh_graph graph = *original;
  const aprh_node** nodes = allocate(graph.node_count * sizeof *nodes);
  for (uint64_t i = 0; i < graph.node_count; ++i) {
    aprh_node node = *graph.nodes[i];
    if ((equals(node.op, "gelu_tanh") && is("lacks-gelu")) ||
        (equals(node.op, "long_rope") && is("lacks-long-rope")) || is("lacks-every-op")) {
      error->append(error->context, (aprh_str)TEXT("no such op here"));
      return APRH_CANNOT_LOAD;
    }
    if (equals(node.op, "gelu_tanh") && is("takes-silu-for-gelu")) node.op = (aprh_str)TEXT("silu");
    if (equals(node.op, "embed") && is("ignores-attributes")) node.attribute_count = 0;
    if (equals(node.op, "gated_delta") && is("lacks-a-cache-and-takes-keys-for-queries")) {
      uint32_t* inputs = memcpy(allocate(4 * node.input_count), node.inputs, 4 * node.input_count);
      inputs[0] = inputs[1];
      node.inputs = inputs;
    }
    nodes[i] = RESIZED(&node);
  }
  graph.nodes = nodes;
  graph.weights = pass_tensors(graph.weights, graph.weight_count);
  return backend.compile(self, RESIZED(&graph), RESIZED(limits), program, error);
}

static aprh_status step(aprh_program* program, const aprh_batch* batch, const aprh_output* output,
                        aprh_error* error) {
  const char* sign = getenv("APRHOST_TEST_FAILS_WHILE"); /* A file exists. */
  if (sign != NULL && access(sign, F_OK) == 0) {
    error->append(error->context, (aprh_str)TEXT("the device is lost"));
    return APRH_INFERENCE_FAILED;
  }
  return backend.step(program, RESIZED(batch), RESIZED(output), error);
}

static aprh_status list_devices(aprh_device_sink* sink, aprh_error* error) {
  (void)error;
  const aprh_device device = {sizeof device, APRH_DEVICE_CPU, TEXT("0"), TEXT("a proxy"), 0};
  sink->append(sink->context, RESIZED(&device));
  return APRH_OK;
}

static void drop_note(void* context, aprh_str note) { (void)context, (void)note; }

static aprh_status apply(const aprh_container* input, const aprh_stage_option* options, uint64_t option_count,
                         aprh_text_sink* notes, aprh_stage_result** result, const aprh_container** output,
                         aprh_error* error) {
  aprh_text_sink nowhere = {NULL, drop_note};
  if (is("ignores-options") && option_count > 1) option_count = 1;
  const aprh_status status = stage.apply(pass_container(input), options, option_count,
                                         is("says-nothing") ? &nowhere : notes, result, output, error);
  if (status == APRH_OK) *output = pass_container(*output);
  return status;
}

static const void* table;

static const void* make_table(const aprh_plugin* inner) {
  const int shorter = is("shorter");
  if (equals(inner->kind, "format")) {
    aprh_format_api api = format = *(const aprh_format_api*)inner->query((aprh_str)TEXT(APRH_FORMAT_ID));
    aprh_format_writer writes = writer = *format.writer;
    writes.write = write_file;
    api.open = open_file;
    api.close = close_file;
    api.writer = RESIZED(&writes);
    if (shorter) api.check = NULL;
    if (shorter && getenv("APRHOST_TEST_READ_ONLY") != NULL) api.writer = NULL;
    return RESIZED(&api);
  }
  if (equals(inner->kind, "tokenizer")) {
    tokenizer = *(const aprh_tokenizer_api*)inner->query((aprh_str)TEXT(APRH_TOKENIZER_ID));
    const aprh_tokenizer_api api = {0, 0, open_tokenizer, tokenizer.close, encode, decode};
    return RESIZED(&api);
  }
  if (equals(inner->kind, "backend")) {
    aprh_backend_api api = backend = *(const aprh_backend_api*)inner->query((aprh_str)TEXT(APRH_BACKEND_ID));
    api.compile = compile;
    api.step = step;
    if (!is("lacks-long-rope")) api.list_devices = list_devices; /* That one must open as a default. */
    if (shorter || strstr(twist, "lacks-a-cache") != NULL) api.read_cache = NULL, api.write_cache = NULL;
    return resized(&api, is("too-short") ? offsetof(aprh_backend_api, step) : sizeof api);
  }
  aprh_stage_api api = stage = *(const aprh_stage_api*)inner->query((aprh_str)TEXT(APRH_STAGE_ID));
  api.apply = apply;
  return RESIZED(&api);
}

static const void* query(aprh_str id) { return equals(id, "aprhost." APRH_PLUGIN_KIND "/1") ? table : NULL; }

const aprh_plugin* aprh_plugin_entry(const aprh_host* host) {
  const aprh_plugin plugin = {
      0, APRH_ABI_VERSION, TEXT(APRH_PLUGIN_ID), TEXT(APRH_PLUGIN_VERSION), TEXT(APRH_PLUGIN_KIND), query};
  if (table == NULL) {
    if (getenv("APRHOST_TEST_TWIST") != NULL) twist = getenv("APRHOST_TEST_TWIST");
    void* library = dlopen(getenv("APRHOST_TEST_INNER"), RTLD_NOW);
    if (library == NULL || is("declines")) return NULL;
    const aprh_plugin* (*entry)(const aprh_host*) = NULL;
    *(void**)&entry = dlsym(library, "aprh_plugin_entry");
    table = make_table(entry(RESIZED(host)));
  }
  return RESIZED(&plugin);
}

/* Makes one call of the C interface for each line of stdin, which is a command and its arguments between
 * tabs. Answers each with a line: the status, a tab, and the result or the error. A line of the log has the
 * status -1. support/library.py drives it. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "aprhost/aprhost.h"

enum { kMaxWords = 64 };

typedef struct Call {
  const char* first;
  const char* second;
  const char* third;
  aprh_status status;
  char* result;
  char* error;
} Call;

static aprh_model* model;
static aprh_stream* streams[kMaxWords];

static void print_line(int status, const char* text) {
  printf("%d\t", status);
  for (; *text != 0; ++text) putchar(*text == '\n' ? ' ' : *text);
  putchar('\n');
  fflush(stdout);
}

static void print_log(void* context, uint32_t level, const char* message) {
  if (context == &model && (level == APRH_LOG_INFO || level == APRH_LOG_WARNING)) print_line(-1, message);
}

static void report(Call* call) {
  const int has_failed = call->status != APRH_OK;
  if (has_failed != (call->error != NULL) || (has_failed && call->result != NULL)) abort();
  const char* text = has_failed ? call->error : call->result;
  print_line(call->status, text != NULL ? text : "null");
  aprh_free(call->result);
  aprh_free(call->error);
}

static void* answer(void* argument) {
  Call* call = argument;
  call->status = aprh_model_answer(model, call->first, &call->result, &call->error);
  return NULL;
}

/* Each request on a thread of its own. There is a line for each. */
static void answer_all(char** requests) {
  Call calls[kMaxWords] = {0};
  pthread_t threads[kMaxWords];
  int count = 0;
  for (; requests[count] != NULL; ++count) {
    calls[count].first = requests[count];
    if (pthread_create(&threads[count], NULL, answer, &calls[count]) != 0) abort();
  }
  for (int i = 0; i < count; ++i) {
    pthread_join(threads[i], NULL);
    report(&calls[i]);
  }
}

static void* cancel(void* stream) {
  aprh_stream_cancel(stream);
  return NULL;
}

/* The first argument is the stream's number. */
static aprh_status call_stream(const char* name, Call* call) {
  aprh_stream** stream = &streams[strtoul(call->first, NULL, 10) % kMaxWords];
  if (strcmp(name, "start") == 0) return aprh_stream_start(model, call->second, stream, &call->error);
  if (strcmp(name, "pull") == 0) return aprh_stream_pull(*stream, &call->result, &call->error);
  if (strcmp(name, "reply") == 0) return aprh_stream_reply(*stream, &call->result, &call->error);
  if (strcmp(name, "cancel") == 0) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, cancel, *stream) != 0) abort();
    pthread_join(thread, NULL);
  } else if (strcmp(name, "free") == 0) {
    aprh_stream_free(*stream);
    *stream = NULL;
  } else {
    abort();
  }
  return APRH_OK;
}

static aprh_status call_any(const char* name, Call* call) {
  char** error = &call->error;
  if (strncmp(name, "stream_", 7) == 0) return call_stream(name + 7, call);
  if (strcmp(name, "load") == 0) return aprh_model_load(call->first, call->second, &model, error);
  if (strcmp(name, "convert") == 0) return aprh_convert(call->first, call->second, call->third, error);
  if (strcmp(name, "describe") == 0) return aprh_model_describe(model, &call->result, error);
  if (strcmp(name, "tokenize") == 0) return aprh_model_tokenize(model, call->first, &call->result, error);
  if (strcmp(name, "detokenize") == 0) return aprh_model_detokenize(model, call->first, &call->result, error);
  if (strcmp(name, "swap") == 0) return aprh_model_swap_backend(model, call->first, error);
  if (strcmp(name, "cancel") == 0) {
    aprh_model_cancel(model);
  } else if (strcmp(name, "free") == 0) {
    aprh_model_free(model);
    model = NULL;
  } else if (strcmp(name, "log") == 0) {
    aprh_set_log(call->first != NULL ? print_log : NULL, &model);
  } else if (strcmp(name, "version") == 0) {
    print_line(-1, aprh_version());
  } else {
    abort();
  }
  return APRH_OK;
}

int main(void) {
  if (aprh_model_load("no output", NULL, NULL, NULL) != APRH_BAD_ARGUMENT) return 1;
  char* line = NULL;
  size_t capacity = 0;
  while (getline(&line, &capacity, stdin) > 0) {
    char* words[kMaxWords + 1] = {strtok(line, "\t\n")};
    for (int i = 1; i < kMaxWords; ++i) words[i] = strtok(NULL, "\t\n");
    if (strcmp(words[0], "answer") == 0) {
      answer_all(words + 1);
      continue;
    }
    Call call = {.first = words[1], .second = words[2], .third = words[3]};
    call.status = call_any(words[0], &call);
    report(&call);
  }
  free(line);
  aprh_model_free(model);
  for (int i = 0; i < kMaxWords; ++i) aprh_stream_free(streams[i]);
  return 0;
}

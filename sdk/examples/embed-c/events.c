/* Prints the events of a request as they come, a line of JSON for each pull, and then the whole reply:
 *   events MODEL '{"messages": [{"role": "user", "content": "Hello"}]}' [OPTIONS] */
#include <aprhost/aprhost.h>
#include <stdio.h>

static aprh_status print_events(aprh_stream* stream, char** error) {
  char* json = NULL;
  aprh_status status = APRH_OK;
  while ((status = aprh_stream_pull(stream, &json, error)) == APRH_OK && json != NULL) {
    puts(json);
    fflush(stdout);
    aprh_free(json);
  }
  if (status == APRH_OK) status = aprh_stream_reply(stream, &json, error);
  if (status == APRH_OK) puts(json);
  aprh_free(json);
  return status;
}

int main(int argc, char** argv) {
  if (argc != 3 && argc != 4) {
    fputs("usage: events MODEL REQUEST [OPTIONS]\n", stderr);
    return APRH_BAD_ARGUMENT;
  }
  aprh_model* model = NULL;
  aprh_stream* stream = NULL;
  char* error = NULL;
  aprh_status status = aprh_model_load(argv[1], argc == 4 ? argv[3] : NULL, &model, &error);
  if (status == APRH_OK) status = aprh_stream_start(model, argv[2], &stream, &error);
  if (status == APRH_OK) status = print_events(stream, &error);
  if (status != APRH_OK) fprintf(stderr, "error: %s\n", error);
  aprh_free(error);
  aprh_stream_free(stream);
  aprh_model_free(model);
  return status;
}

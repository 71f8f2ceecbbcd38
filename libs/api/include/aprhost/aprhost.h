/* aprhost for C and other languages: link aprhost::aprhost, or open libaprhost.so.1.
 *
 * THIS IS A DRAFT. Until a later release pins it, its functions and its JSON may change.
 *
 * The rules for every call:
 * - Text is UTF-8 and ends with a zero byte. Requests, options and results are JSON, as docs/library.md
 * describes. An unknown field of a request is refused. Skip the fields and events of a result that you do not
 * know.
 * - Arguments are borrowed until the call returns. Only those whose comment says so may be null.
 * - A call that can fail returns a status. If that is not APRH_OK, `*error` is the reason and the other
 * outputs are null. Otherwise `*error` is null. `error` itself may be null. No exception leaves a call.
 * - Each `char*` that a call hands out, `*error` too, is the caller's, who gives it to aprh_free.
 * - The brackets say who may call. [thread-safe] is any number of threads at once, also with one handle.
 *   A handle may change threads. No call may use it once its `free` has begun.
 * - The library has no thread that generates. Callers of aprh_stream_pull and aprh_model_answer take turns to
 * run a step, and each step serves all requests of the model. */
#ifndef APRHOST_APRHOST_H
#define APRHOST_APRHOST_H

#include "aprhost/abi/base.h"

#define APRH_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef struct aprh_model aprh_model;
typedef struct aprh_stream aprh_stream;

/* Such as "1.2.0". It lives as long as the process, and is not to be freed. [thread-safe] */
APRH_API const char* aprh_version(void);

/* `text` may be null. [thread-safe] */
APRH_API void aprh_free(char* text);

/* `level` is APRH_LOG_INFO or APRH_LOG_WARNING, and `message` lives until the function returns. It is called
 * from any thread, but from one at a time, and must not call the library. */
typedef void (*aprh_log_function)(void* context, uint32_t level, const char* message);

/* Sends the log of the whole process to `receive`. If that is null, as at the start, the library says
 * nothing. Once this returns, the earlier function is not running, and its context may be freed.
 * [thread-safe] */
APRH_API void aprh_set_log(aprh_log_function receive, void* context);

/* Converts a model and verifies the result. `options` may be null. [thread-safe] */
APRH_API aprh_status aprh_convert(const char* source, const char* destination, const char* options,
                                  char** error);

/* `name` is a path, or a model on the hub, which is downloaded if it is not cached. `options` may be null.
 * The caller owns `*model`. [thread-safe] */
APRH_API aprh_status aprh_model_load(const char* name, const char* options, aprh_model** model, char** error);

/* Frees the handle. The model itself stays until its last stream is freed. `model` may be null. */
APRH_API void aprh_model_free(aprh_model* model);

/* {"backend", "device", "context_tokens"} [thread-safe] */
APRH_API aprh_status aprh_model_describe(const aprh_model* model, char** description, char** error);

/* From {"text", "parse_special"}, or a chat request, to {"token_ids"}. [thread-safe] */
APRH_API aprh_status aprh_model_tokenize(const aprh_model* model, const char* request, char** result,
                                         char** error);

/* From {"token_ids"} to {"text"}. [thread-safe] */
APRH_API aprh_status aprh_model_detokenize(const aprh_model* model, const char* request, char** result,
                                           char** error);

/* Moves the model and its cache between two steps. If this fails, the old backend goes on. [thread-safe] */
APRH_API aprh_status aprh_model_swap_backend(aprh_model* model, const char* backend, char** error);

/* Answers an OpenAI-style request, which has `messages` or a `prompt`, and returns when the reply is whole. A
 * reply that breaks its schema is drawn again. [thread-safe] */
APRH_API aprh_status aprh_model_answer(aprh_model* model, const char* request, char** reply, char** error);

/* Ends every request under way: an answer after the current step, and a stream at its next pull.
 * [thread-safe, also in a signal handler] */
APRH_API void aprh_model_cancel(aprh_model* model);

/* Checks the same kind of request and queues it, but runs no step. The caller owns `*stream`, which keeps the
 * model alive. With "stream": false, a reply that must be checked against a schema is held back until it has
 * passed, so that it can be drawn again. [thread-safe] */
APRH_API aprh_status aprh_stream_start(aprh_model* model, const char* request, aprh_stream** stream,
                                       char** error);

/* `*events` is an array of the events since the last call. If there are none, the call first runs or waits
 * for one step, and never more, so the array may be empty. After the last event, `*events` is null. A reply
 * that fails ends with an event of the type "error", and this call still succeeds. [one thread at a time for
 * each stream] */
APRH_API aprh_status aprh_stream_pull(aprh_stream* stream, char** events, char** error);

/* Once the last event has been pulled, gives what aprh_model_answer would: the whole reply, or its failure.
 * [one thread at a time for each stream, and not during its pull] */
APRH_API aprh_status aprh_stream_reply(const aprh_stream* stream, char** reply, char** error);

/* Ends this request at its next pull, unless it has ended by then. Its last events are still to be pulled.
 * [thread-safe, also during a pull and in a signal handler] */
APRH_API void aprh_stream_cancel(aprh_stream* stream);

/* Cancels the request if it has not ended. `stream` may be null. */
APRH_API void aprh_stream_free(aprh_stream* stream);

#ifdef __cplusplus
}
#endif

#endif

/* A format plugin turns files into containers, and containers into files. It never renames, permutes or
 * requantizes, and it keeps the keys that it does not know. */
#ifndef APRHOST_ABI_FORMAT_H
#define APRHOST_ABI_FORMAT_H

#include "aprhost/abi/container.h"

#ifdef __cplusplus
extern "C" {
#endif

#define APRH_FORMAT_ID "aprhost.format/1"
#define APRH_FORMAT_HEAD_BYTES 4096

typedef struct aprh_format_file aprh_format_file;

/* Where a writer's bytes go. The host creates, flushes and names the files. */
typedef struct aprh_format_output {
  uint32_t struct_size;
  uint32_t is_folder;
  void* context;
  /* Copies `bytes` into `file`: a relative path inside a folder, else empty. [one thread at a time] */
  aprh_status (*write)(void* context, aprh_str file, uint64_t offset, aprh_str bytes, aprh_error* error);
  /* The container's metadata once more, to be called after the tensors were read and to be written in its
   * place. Only hexadecimal digits inside strings differ, so a header keeps its size: this is how hashes of
   * the tensors get in front of them. `*entries` lives until the writer returns. [the writer's thread] */
  aprh_status (*final_metadata)(void* context, const aprh_entry** entries, uint64_t* count,
                                aprh_error* error);
} aprh_format_output;

typedef struct aprh_format_writer {
  uint32_t struct_size;
  uint32_t reserved;       /* Zero. */
  aprh_str extension;      /* ".gguf" */
  aprh_str dialects;       /* Those that it stores, between spaces, the preferred one first. */
  aprh_str file_readers;   /* The other programs that read its files, in words. */
  aprh_str folder_readers; /* The same for its folders; empty if it writes none. */
  /* Nonzero if those programs have this tensor type. [thread-safe] */
  uint32_t (*is_portable)(aprh_str type);
  /* Writes what `open` gives back as the same container, or fails; only the order of tensors and assets may
   * change. It reads each tensor once, from the first row to the last. The same container gives the same
   * bytes. [thread-safe] */
  aprh_status (*write)(const aprh_container* container, const aprh_format_output* output, aprh_error* error);
  /* Appends a sentence for each reason why those programs could not use this container, other than a type
   * that they lack. Null if there is never one. [thread-safe] */
  aprh_status (*obstacles)(const aprh_container* container, aprh_text_sink* sentences, aprh_error* error);
} aprh_format_writer;

typedef struct aprh_format_api {
  uint32_t struct_size;
  uint32_t reserved; /* Zero. */
  /* Nonzero if the file or folder is of this format, sound or not. `head` is the file's first
   * APRH_FORMAT_HEAD_BYTES or fewer, and empty for a folder. [thread-safe] */
  uint32_t (*recognises)(aprh_str path, aprh_str head);
  /* Checks every offset and size, and describes the file. `*container` and all that it points to live
   * until `close`. [thread-safe] */
  aprh_status (*open)(aprh_str path, aprh_format_file** file, const aprh_container** container,
                      aprh_error* error);
  /* After the last use of the container. [any thread, once] */
  void (*close)(aprh_format_file* file);
  /* Compares a file that `open` accepts with the checksums that `open` leaves out because they cover every
   * byte. Sets `*checked` to zero if the file has none. Null if the format has none. [thread-safe] */
  aprh_status (*check)(aprh_str path, uint32_t* checked, aprh_error* error);
  /* Null if the format is only read. */
  const aprh_format_writer* writer;
} aprh_format_api;

#ifdef __cplusplus
}
#endif

#endif

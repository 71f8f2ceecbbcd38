/* A format plugin turns files into containers. It never renames, permutes or requantizes, and it keeps the
 * keys that it does not know. */
#ifndef APRHOST_ABI_FORMAT_H
#define APRHOST_ABI_FORMAT_H

#include "aprhost/abi/container.h"

#ifdef __cplusplus
extern "C" {
#endif

#define APRH_FORMAT_ID "aprhost.format/1"
#define APRH_FORMAT_HEAD_BYTES 4096

typedef struct aprh_format_file aprh_format_file;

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
  /* [any thread, once] */
  void (*close)(aprh_format_file* file);
} aprh_format_api;

#ifdef __cplusplus
}
#endif

#endif

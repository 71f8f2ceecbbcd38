// Options as a program that was built against any version passes them.
#pragma once

#include <cstddef>

#include "aprhost/aprhost.hpp"

namespace aprhost::api {

template <class Options>
const Options& checked(const Options& options) {
  if (options.struct_size != sizeof options) {
    sdk::fail(sdk::Status::kBadArgument,
              "the program was built against a newer aprhost than this library, " APRHOST_VERSION);
  }
  return options;
}

// Copies in which the members that a shorter `struct_size` lacks have their defaults.

inline LoadOptions completed(const LoadOptions& options) {
  if (options.struct_size != offsetof(LoadOptions, no_lora)) return checked(options);
  return {.plugin_folders = options.plugin_folders,
          .manifest = options.manifest,
          .backend = options.backend,
          .thread_count = options.thread_count,
          .context_tokens = options.context_tokens,
          .gpu_only = options.gpu_only,
          .reproducible = options.reproducible,
          .quantize = options.quantize,
          .draft = options.draft};
}

inline ConvertOptions completed(const ConvertOptions& options) {
  if (options.struct_size != offsetof(ConvertOptions, no_lora)) return checked(options);
  return {.plugin_folders = options.plugin_folders, .replace = options.replace, .quantize = options.quantize};
}

}  // namespace aprhost::api

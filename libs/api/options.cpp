#include "libs/api/options.hpp"

#include <cstddef>

namespace aprhost::api {
namespace {

// A new member must not start in the padding at the end of an older struct, or the two would have one size.
static_assert(offsetof(LoadOptions, no_lora) % alignof(LoadOptions) == 0);
static_assert(offsetof(LoadOptions, sequence_count) % alignof(LoadOptions) == 0);
static_assert(offsetof(LoadOptions, weights) % alignof(LoadOptions) == 0);
static_assert(offsetof(ConvertOptions, no_lora) % alignof(ConvertOptions) == 0);

// `members` are all those that any older version had.
template <class Options, class... Types>
Options with_defaults(const Options& given, Types Options::*... members) {
  if (given.struct_size == sizeof given) return given;
  if (given.struct_size > sizeof given) {
    sdk::fail(sdk::Status::kBadArgument,
              "the program was built against a newer aprhost than this library, " APRHOST_VERSION);
  }
  if (sizeof...(members) == 0 || given.struct_size <= sizeof given.struct_size) {
    sdk::fail(sdk::Status::kBadArgument, "no version of the options has a struct_size of ",
              given.struct_size);
  }
  Options all;
  [[maybe_unused]] const auto copy = [&](auto member) {
    const auto* end = reinterpret_cast<const std::byte*>(&(all.*member) + 1);
    const auto end_offset = static_cast<size_t>(end - reinterpret_cast<const std::byte*>(&all));
    if (end_offset <= given.struct_size) all.*member = given.*member;
  };
  (copy(members), ...);
  return all;
}

}  // namespace

LoadOptions completed(const LoadOptions& options) {
  using O = LoadOptions;
  LoadOptions all = with_defaults(options, &O::plugin_folders, &O::manifest, &O::backend, &O::thread_count,
                                  &O::context_tokens, &O::gpu_only, &O::reproducible, &O::quantize, &O::draft,
                                  &O::no_lora, &O::chat_template, &O::sequence_count, &O::cache_bytes);
  // Such a program asks for one reply at a time, and more sequences would only take memory.
  if (options.struct_size <= offsetof(O, sequence_count)) all.sequence_count = 1;
  return all;
}

ConvertOptions completed(const ConvertOptions& options) {
  using O = ConvertOptions;
  return with_defaults(options, &O::plugin_folders, &O::replace, &O::quantize);
}

GenerateOptions completed(const GenerateOptions& options) { return with_defaults(options); }

ChatOptions completed(const ChatOptions& options) { return with_defaults(options); }

}  // namespace aprhost::api

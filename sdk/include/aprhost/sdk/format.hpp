// Writing a format plugin in C++.
#pragma once

#include <string>

#include "aprhost/abi/format.h"
#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/container.hpp"
#include "aprhost/sdk/sized.hpp"

namespace aprhost::sdk {

// Where a writer's bytes go; see aprh_format_output.
class Output {
 public:
  explicit Output(const aprh_format_output& output) : output_(complete(&output)) {}

  bool is_folder() const { return output_.is_folder != 0; }

  void write(std::string_view file, uint64_t offset, std::string_view bytes) const {
    call(output_.write, output_.context, to_abi(file), offset, to_abi(bytes));
  }

  Metadata final_metadata() const {
    const aprh_entry* entries = nullptr;
    uint64_t count = 0;
    call(output_.final_metadata, output_.context, &entries, &count);
    return Metadata::from_abi({entries, count});
  }

 private:
  aprh_format_output output_;
};

namespace detail {

template <class Format>
constexpr decltype(aprh_format_writer::obstacles) format_obstacles() {
  if constexpr (requires { &Format::obstacles; }) {
    return [](const aprh_container* container, aprh_text_sink* sentences, aprh_error* error) {
      return guard(error, [&] {
        for (const std::string& sentence : Format::obstacles(Container::from_abi(*container)))
          append(sentences, sentence);
      });
    };
  }
  return nullptr;
}

template <class Format>
constexpr aprh_format_writer kFormatWriter = {
    .struct_size = sizeof(aprh_format_writer),
    .extension = to_abi(Format::kExtension),
    .dialects = to_abi(Format::kDialects),
    .file_readers = to_abi(Format::kFileReaders),
    .folder_readers = to_abi(Format::kFolderReaders),
    .is_portable = [](aprh_str type) -> uint32_t { return Format::is_portable(view(type)); },
    .write =
        [](const aprh_container* container, const aprh_format_output* output, aprh_error* error) {
          return guard(error, [&] { Format::write(Container::from_abi(*container), Output(*output)); });
        },
    .obstacles = format_obstacles<Format>(),
};

template <class Format>
constexpr const aprh_format_writer* format_writer() {
  if constexpr (requires { &Format::write; }) return &kFormatWriter<Format>;
  return nullptr;
}

template <class Format>
constexpr decltype(aprh_format_api::check) format_check() {
  if constexpr (requires { &Format::check; }) {
    return [](aprh_str path, uint32_t* checked, aprh_error* error) {
      return guard(error, [&] { *checked = Format::check(std::string(view(path))); });
    };
  }
  return nullptr;
}

}  // namespace detail

// The table for a class with:
//
//   static bool recognises(const std::string& path, std::string_view head) noexcept;
//   static Container open(const std::string& path);
//
// and, if it has checksums or can write:
//
//   static bool check(const std::string& path);
//
//   static constexpr std::string_view kExtension, kDialects, kFileReaders, kFolderReaders;
//   static bool is_portable(std::string_view type) noexcept;
//   static void write(Container container, const Output& output);
//   static std::vector<std::string> obstacles(const Container& container);  // Optional.
//
// The host puts the path in front of the messages of `open`.
template <class Format>
const aprh_format_api* format_api() {
  static constexpr aprh_format_api kApi = {
      .struct_size = sizeof(aprh_format_api),
      .recognises = [](aprh_str path, aprh_str head) -> uint32_t {
        return Format::recognises(std::string(view(path)), view(head));
      },
      .open =
          [](aprh_str path, aprh_format_file** file, const aprh_container** container, aprh_error* error) {
            return guard(error, [&] {
              auto* opened = new AbiContainer(Format::open(std::string(view(path))));
              *file = wrap<aprh_format_file>(opened);
              *container = opened->get();
            });
          },
      .close = [](aprh_format_file* file) { delete &unwrap<AbiContainer>(file); },
      .check = detail::format_check<Format>(),
      .writer = detail::format_writer<Format>(),
  };
  return &kApi;
}

}  // namespace aprhost::sdk

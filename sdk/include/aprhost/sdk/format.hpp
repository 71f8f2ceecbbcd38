// Writing a format plugin in C++.
#pragma once

#include <string>

#include "aprhost/abi/format.h"
#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/container.hpp"

namespace aprhost::sdk {

// The table for a class with:
//
//   static bool recognises(const std::string& path, std::string_view head) noexcept;
//   static Container open(const std::string& path);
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
  };
  return &kApi;
}

}  // namespace aprhost::sdk

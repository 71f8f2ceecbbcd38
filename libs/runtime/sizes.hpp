// Sizes in bytes as users write them.
#pragma once

#include <cstdint>
#include <string_view>

namespace aprhost::runtime {

// "8GB", "1.5 GiB", "512m" or "4096". kB, MB, GB and TB are powers of 1000. KiB, MiB, GiB, TiB and the single
// letters are powers of 1024, as for GNU's tools. Throws kBadArgument for anything else, or less than a byte.
uint64_t parse_size(std::string_view text);

}  // namespace aprhost::runtime

// How much of a tensor's row goes into one block of a panel. Data only.
#pragma once

#include "aprhost/sdk/blocks.hpp"
#include "plugins/backends/cpu/layout.hpp"

namespace aprhost::cpu {

// In the order of Form.
constexpr size_t kSourceBytes[kFormCount] = {
    kSliceValues * 4,        kSliceValues * 2,      kSliceValues * 2,       sizeof(sdk::BlockQ40),
    sizeof(sdk::BlockQ41),   sizeof(sdk::BlockQ50), sizeof(sdk::BlockQ51),  sizeof(sdk::BlockQ80),
    sizeof(sdk::BlockIq4Nl), sizeof(sdk::BlockQ2K), sizeof(sdk::BlockQ3K),  sizeof(sdk::BlockQ4K),
    sizeof(sdk::BlockQ5K),   sizeof(sdk::BlockQ6K), sizeof(sdk::BlockIq4Xs)};

}  // namespace aprhost::cpu

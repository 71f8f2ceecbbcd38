// How two containers differ.
#pragma once

#include <string>
#include <vector>

#include "aprhost/sdk/container.hpp"
#include "libs/convert/pieces.hpp"

namespace aprhost::convert {

// Each gives a line for each difference. Order does not count.

// The keys and assets of `expected` that `actual` lacks or has with other contents. It may have more.
std::vector<std::string> compare_metadata(const sdk::Container& expected, const sdk::Container& actual);
// The tensors' names, types and shapes.
std::vector<std::string> compare_tensor_tables(const sdk::Container& expected, const sdk::Container& actual);
// Every byte of the tensors whose name, type and shape are the same in both.
std::vector<std::string> compare_tensor_bytes(const sdk::Container& expected, const sdk::Container& actual,
                                              const Progress& progress);

}  // namespace aprhost::convert

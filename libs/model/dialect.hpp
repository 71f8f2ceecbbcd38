// Writing a network in another dialect: the inverse of settings.hpp and network.hpp, from the same tables.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "libs/model/network.hpp"

namespace aprhost::model {

// A neutral weight as the dialect names and lays it out.
sdk::Tensor from_neutral(const sdk::Tensor& weight, std::string_view dialect, const Settings& settings);

// The network's settings and weights, with their types, and nothing else of a model.
sdk::Container to_dialect(const Network& network, std::string_view dialect);

// What a change of dialect does to the rows of this network's weights, a line each.
std::vector<std::string> describe_layout_change(const Network& network);

// Brings the dialect's note of the weights' type up to date: general.file_type, or the config's dtype.
void state_weight_type(sdk::Container& container);

}  // namespace aprhost::model

// A model's settings and weights with the dialect taken off, so that logits are the same from every format.
#pragma once

#include <optional>
#include <vector>

#include "core/model_file.hpp"
#include "libs/model/settings.hpp"

namespace aprhost::model {

struct Network {
  // Checks every weight's name, shape and type against the settings. Every error names the file.
  static Network load(const core::ModelFile& file);
  // The same, with errors that name no file.
  static Network read(const sdk::Container& container);

  Settings settings;
  std::vector<sdk::Tensor> weights;  // In the neutral form of architecture.hpp, with their stored types.
};

// One of a container's tensors in the neutral form; empty if it is ignorable. Throws if it is unknown.
std::optional<sdk::Tensor> to_neutral(const sdk::Tensor& tensor, std::string_view dialect,
                                      const Settings& settings);

// The name that a dialect gives a neutral weight.
std::string dialect_name(std::string_view neutral, std::string_view dialect,
                         const Architecture& architecture);

}  // namespace aprhost::model

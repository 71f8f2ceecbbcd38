#include "libs/convert/readers.hpp"

#include <algorithm>

#include "libs/convert/conversion.hpp"
#include "libs/model/dialect.hpp"
#include "libs/model/layout.hpp"

namespace aprhost::convert {
namespace {

// The families' tables know what llama.cpp computes.
std::vector<std::string> obstacles_to_llama_cpp(const sdk::Container& container) {
  std::vector<std::string> lines;
  const model::Network network = model::Network::read(container);
  model::to_dialect(network, sdk::kGgufDialect, &lines);
  // It skips spare layers, but refuses the encoders that Ollama stores beside the text model.
  const auto other = std::ranges::find_if(container.tensors, [&](const sdk::Tensor& tensor) {
    return !tensor.name().starts_with("blk.") &&
           !model::left_out_part(tensor.name(), container.dialect, network.settings).empty();
  });
  if (other != container.tensors.end())
    lines.push_back(sdk::concat("llama.cpp refuses tensors of no text model, such as ", other->name(),
                                "; converting to a folder leaves them out"));
  std::vector<sdk::Tensor> narrow = container.tensors;
  std::erase_if(narrow, [](const sdk::Tensor& tensor) {
    return !model::needs_f32(tensor) || tensor.type().name == "f32";
  });
  if (!narrow.empty())
    lines.push_back("llama.cpp needs norms and biases in f32, and these are not: " + describe_types(narrow));
  return lines;
}

}  // namespace

std::vector<sdk::Tensor> unportable_tensors(const sdk::Container& container, const Target& target) {
  std::vector<sdk::Tensor> tensors = container.tensors;
  std::erase_if(tensors, [&](const sdk::Tensor& tensor) { return target.is_portable(tensor.type()); });
  return tensors;
}

std::vector<std::string> find_obstacles(const sdk::Container& container, const Target& target,
                                        bool has_tables) {
  std::vector<std::string> lines;
  if (has_tables && target.format() == "gguf" && !container.tensors.empty())
    lines = obstacles_to_llama_cpp(container);
  if (const std::vector<sdk::Tensor> foreign = unportable_tensors(container, target); !foreign.empty())
    lines.push_back(sdk::concat("other readers lack these types: ", describe_types(foreign),
                                " (--portable decodes them)"));
  std::ranges::move(target.obstacles(container), std::back_inserter(lines));
  return lines;
}

}  // namespace aprhost::convert

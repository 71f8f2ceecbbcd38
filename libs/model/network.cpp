#include "libs/model/network.hpp"

#include <map>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/log.hpp"
#include "libs/model/experts.hpp"
#include "libs/model/keys.hpp"
#include "libs/model/layout.hpp"
#include "libs/model/mend.hpp"
#include "libs/model/shapes.hpp"

namespace aprhost::model {
namespace {

using sdk::fail;
using sdk::Status;
using sdk::Tensor;

// `stored_names` has the file's name for each neutral one that is a single tensor there.
void check_weights(const Network& network, std::string_view dialect,
                   const std::map<std::string, std::string>& stored_names) {
  const Settings& settings = network.settings;
  const auto stored_name = [&](const std::string& neutral) {
    const auto found = stored_names.find(neutral);
    return found != stored_names.end() ? found->second
                                       : dialect_name(neutral, dialect, *settings.architecture);
  };
  std::map<std::string, ExpectedWeight> missing = expected_weights(settings);
  for (const Tensor& weight : network.weights) {
    const auto expected = missing.extract(weight.name());
    if (!expected) refuse_unused(stored_name(weight.name()), settings);
    if (weight.shape() != expected.mapped().shape) {
      fail(Status::kMalformed, "the tensor '", stored_name(weight.name()), "' has shape ",
           sdk::to_string(weight.shape()), " as [outputs, inputs], but the model's settings call for ",
           sdk::to_string(expected.mapped().shape));
    }
    if (weight.type().decode == nullptr) {
      fail(Status::kCannotLoad, "the tensor '", stored_name(weight.name()), "' has the type ",
           weight.type().name, ", which is not supported");
    }
  }
  std::erase_if(missing, [](const auto& weight) { return !weight.second.required; });
  if (!missing.empty()) {
    fail(Status::kMalformed, "the tensor '", stored_name(missing.begin()->first), "' is missing",
         missing.size() > 1 ? sdk::concat(", and ", missing.size() - 1, " more") : "");
  }
}

Network read_network(sdk::Container container, std::vector<std::string>& notes) {
  if (container.tensors.empty()) fail(Status::kCannotLoad, "there are no weights in it");
  notes = mend(container);
  Network network{.settings = read_settings(container, notes)};
  std::vector<Tensor> pieces;
  std::map<std::string, std::string> stored_names;
  std::map<std::string_view, size_t> left_out;
  for (const Tensor& stored : container.tensors) {
    if (std::optional<Tensor> piece = to_neutral(stored, container.dialect, network.settings)) {
      stored_names[piece->name()] = stored.name();
      pieces.push_back(*std::move(piece));
    } else if (const auto part = left_out_part(stored.name(), container.dialect, network.settings);
               !part.empty()) {
      ++left_out[part];
    }
  }
  network.weights = stack_experts(pieces, container.dialect, network.settings);
  check_weights(network, container.dialect, stored_names);
  for (const auto& part : left_out)
    network.left_out.push_back(
        sdk::concat(part.first, " (", part.second, part.second == 1 ? " tensor)" : " tensors)"));
  return network;
}

}  // namespace

Network Network::load(const core::ModelFile& file) {
  std::vector<std::string> notes;
  Network network = sdk::with_subject(file.path, [&] { return read_network(file.container, notes); });
  for (const std::string& note : notes) sdk::inform(file.path, ": ", note);
  if (!network.left_out.empty())
    sdk::inform(file.path, ": only the text model runs; left out: ", sdk::join(network.left_out));
  return network;
}

Network Network::read(const sdk::Container& container) {
  std::vector<std::string> notes;
  return read_network(container, notes);
}

}  // namespace aprhost::model

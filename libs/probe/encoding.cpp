// Tasks as CBOR, whose strings need not be UTF-8.
#include <nlohmann/json.hpp>

#include "libs/probe/task.hpp"

namespace aprhost::sdk {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Node, op, name, width, inputs, weights, epsilon, head_size, scale, gain,
                                   cap, window, offset, top_k, normalize, short_length)

}  // namespace aprhost::sdk

namespace aprhost::probe {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WeightSketch, type, shape, fill, size)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Sketch, nodes, weights)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Course, type, width, layer_count)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Task, kind, backend, thread_count, reproducible, maps_weights, sketches,
                                   course)

std::string encode(const Task& task, const std::vector<std::string>& folders) {
  std::string bytes;
  nlohmann::json::to_cbor(nlohmann::json::array({task, folders}), bytes);
  return bytes;
}

std::pair<Task, std::vector<std::string>> decode(std::string_view bytes) {
  return nlohmann::json::from_cbor(bytes).get<std::pair<Task, std::vector<std::string>>>();
}

}  // namespace aprhost::probe

// The devices to try for a model, the best first.
#pragma once

#include "libs/engine/compile.hpp"
#include "libs/probe/probe.hpp"

namespace aprhost::engine {

class Candidates {
 public:
  // Adds to `reasons` why other devices are left out. Throws if none is left.
  Candidates(const core::Registry& registry, const BackendChoice& choice, std::vector<std::string>& reasons);

  // Of the present one.
  const std::string& name() const { return entrants_[index_].name; }
  bool is_last() const { return index_ + 1 == entrants_.size(); }
  void next() { ++index_; }

  // Throws unless the present one passes its probe and, if it is an integrated GPU that nobody has asked for,
  // beats `cpu`. If the last of a default choice fails its probe, `reference` follows it.
  void qualify(const sdk::Graph& model, bool maps_weights);

 private:
  void add(std::string name, std::optional<sdk::Device> device);
  void add_devices(const core::PluginManifest& plugin, std::vector<std::string>& reasons);
  bool has_right_cpu_left(const sdk::Graph& model) const;

  const core::Registry& registry_;
  const BackendChoice& choice_;
  std::vector<probe::Entrant> entrants_;
  size_t index_ = 0;
};

}  // namespace aprhost::engine

// A graph on a device. A step is one submission, of commands that are recorded once for each Shape.
#pragma once

#include <list>

#include "plugins/backends/vulkan/results.hpp"

namespace aprhost::vulkan {

// What the programs on one device share. It goes with the last of them.
struct Context {
  explicit Context(const Adapter& adapter) : device(adapter) {}

  Device device;
  std::mutex compiling;                     // Held while a program is made.
  std::map<uint32_t, Pipelines> pipelines;  // By the number of banks.
};

class Program : public sdk::Program {
 public:
  Program(std::shared_ptr<Context> context, sdk::Graph graph, const aprh_limits& limits);

  void step(const aprh_batch& batch, const aprh_output& output) override;
  void read_cache(sdk::CacheKind kind, uint32_t page, uint32_t token_count, float* out) override;
  void write_cache(sdk::CacheKind kind, uint32_t page, uint32_t token_count, const float* in) override;

 private:
  // A table of RoPE angles, which the host fills.
  struct Angles {
    bool is_for_wanted_rows;
    const sdk::Node* rope;
    std::vector<std::vector<float>> frequencies;  // Each of its weights.
    Value host;
  };

  struct Recording {
    Shape shape;
    Commands commands;
  };

  void reserve_values();
  void make_operations();
  Operation make_operation(size_t index, Workshop& workshop);
  Operation make_angles(size_t index);
  void allocate();
  void write_angles(const aprh_batch& batch) const;
  Commands record(const Shape& shape);
  Commands& commands_for(const Shape& shape);
  void observe(const Shape& shape, const aprh_value_sink& sink);

  std::shared_ptr<Context> context_;
  Device& device_;
  sdk::Graph graph_;
  aprh_limits limits_;
  backends::Plan plan_;
  uint32_t tile_rows_;
  Arena device_memory_;
  Arena host_memory_;
  Weights weights_;
  Cache cache_;
  Pipelines& pipelines_;
  BatchBuffer batch_;
  Results results_;
  std::vector<Value> values_;
  std::vector<Value> gathered_;  // The wanted rows of each value that the plan carries.
  std::vector<Angles> angles_;
  std::vector<Operation> operations_;
  std::unique_ptr<Transfer> transfer_;
  std::list<Recording> recordings_;  // The most recently used first.
};

}  // namespace aprhost::vulkan

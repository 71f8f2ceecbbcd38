// A graph on a device. A step is one submission, of commands that are recorded once for each Shape.
#pragma once

#include <list>

#include "plugins/backends/vulkan/results.hpp"

namespace aprhost::vulkan {

using PipelineSets = std::map<uint32_t, Pipelines>;  // By the number of banks.

// What the programs on one device share. It goes with the last of them.
struct Context {
  explicit Context(const Adapter& adapter) : device(adapter) {}

  Device device;
  std::mutex compiling;  // Held while a program is made.
  PipelineSets pipelines;
};

class Program : public sdk::Program {
 public:
  // Only lays the memory out and asks for the shaders, which needs no open device. Borrows the first two.
  Program(const Adapter& adapter, PipelineSets& pipelines, sdk::Graph graph, const aprh_limits& limits);
  aprh_cost cost() const;
  // `context` holds the adapter and the pipelines.
  void load(std::shared_ptr<Context> context);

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
    Value device;
  };

  struct Recording {
    Shape shape;
    Commands commands;
  };

  void reserve_values();
  void make_operations();
  Operation make_operation(size_t index, Workshop& workshop);
  Operation make_products(size_t index, Workshop& workshop);
  Operation make_angles(size_t index);
  bool shares_host_memory() const { return adapter_.memory.memoryHeapCount == 1; }
  uint64_t needed_bytes() const;
  void allocate();
  void write_angles(const aprh_batch& batch) const;
  void record_upload(Commands& commands, const Shape& shape) const;
  Commands record(const Shape& shape);
  Commands& commands_for(const Shape& shape);
  void observe(const Shape& shape, const aprh_value_sink& sink);

  std::shared_ptr<Context> context_;
  const Adapter& adapter_;
  sdk::Graph graph_;
  aprh_limits limits_;
  backends::Plan plan_;
  uint32_t tile_rows_;
  Arena device_memory_;
  Arena host_memory_;
  Weights weights_;
  Cache cache_;
  Pipelines& pipelines_;
  const Pipeline* copy_;
  BatchBuffer batch_;
  Results results_;
  std::vector<Value> values_;
  std::vector<Value> gathered_;  // The wanted rows of each value that the plan carries.
  std::vector<Angles> angles_;
  std::vector<Operation> operations_;
  unsigned thread_count_ = 1;
  Region staging_;
  std::unique_ptr<Transfer> transfer_;
  Profile profile_;
  std::list<Recording> recordings_;  // The most recently used first.
};

}  // namespace aprhost::vulkan

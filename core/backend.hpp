// The host's side of a backend plugin.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "aprhost/sdk/backend.hpp"
#include "core/memory_cost.hpp"
#include "core/registry.hpp"

namespace aprhost::core {

// Where a sequence's cache lies. What the graph has no use for may be left out.
struct Places {
  std::span<const uint32_t> pages;
  std::span<const uint32_t> window_pages;
  uint32_t start_state = APRH_NO_STATE;
  std::span<const uint32_t> end_states;  // For the last rows, one each.
  bool is_long = false;                  // What they hold is made with the long frequencies of long_rope.
};

// Receives the result of a node, [rows, width]. It must not throw.
using Observer = std::function<void(uint32_t node, std::span<const float> values)>;

// A ragged batch, built one sequence at a time. It keeps its memory when it is cleared.
class Batch {
 public:
  void clear();
  // Adds `tokens` from `first_position` on; the last `output_count` of them want logits. The pages are
  // borrowed until the batch has been stepped.
  void add(std::span<const int32_t> tokens, uint32_t first_position, const Places& places,
           uint32_t output_count);

  size_t row_count() const { return tokens_.size(); }
  size_t output_count() const { return output_rows_.size(); }
  aprh_batch to_abi() const;

 private:
  std::vector<int32_t> tokens_;
  std::vector<uint32_t> positions_;
  std::vector<uint32_t> sequences_;
  std::vector<aprh_page_table> page_tables_;
  std::vector<uint32_t> output_rows_;
  std::vector<aprh_page_table> window_tables_;
  std::vector<uint32_t> start_states_;
  std::vector<uint32_t> end_states_;
  std::vector<uint8_t> long_sequences_;
};

// The plugin for "id" or "id:device". Throws kBackendUnavailable if there is none.
const PluginManifest& find_backend(const Registry& registry, std::string_view name);

// A backend's devices, the best first. Throws if it cannot be loaded or has none.
std::vector<sdk::Device> list_devices(const PluginManifest& backend);

// A graph compiled on one device. One thread at a time.
class Program {
 public:
  // `name` is a backend's id, or "id:device". Throws kBackendUnavailable if it cannot be opened.
  // `limits.struct_size` is filled in here.
  Program(const Registry& registry, std::string_view name, sdk::Graph graph, aprh_limits limits,
          const MemoryCost& cost = {});

  const std::string& backend_id() const { return backend_id_; }
  const std::string& device_description() const { return device_description_; }
  const sdk::Graph& graph() const { return graph_.graph(); }
  const aprh_limits& limits() const { return limits_; }
  const MemoryCost& cost() const { return cost_; }  // As given to the constructor.
  uint32_t vocabulary_size() const { return graph_.graph().vocabulary_size(); }

  // Both check the batch against the limits first, so that backends can trust it.
  // logits: [output_count, vocabulary]. With an observer every row must want logits; it sees the nodes that
  // the backend does not fuse away, in any order.
  void step(const Batch& batch, std::span<float> logits, const Observer& observer = {});
  // top: [output_count, top_count]
  void step(const Batch& batch, uint32_t top_count, std::span<aprh_candidate> top);

  // A page's first positions, or a state, in the neutral layout of aprhost/abi/backend.h. Both throw if the
  // backend cannot do it.
  std::vector<float> read_cache(sdk::CacheKind kind, uint32_t place, uint32_t token_count = 1);
  void write_cache(sdk::CacheKind kind, uint32_t place, uint32_t token_count, std::span<const float> values);

 private:
  size_t cache_values(sdk::CacheKind kind, uint32_t place, uint32_t token_count) const;
  void check(const aprh_batch& batch) const;
  void check_pages(const aprh_batch& batch, const aprh_page_table* tables, uint32_t page_count) const;
  void check_states(const aprh_batch& batch) const;
  void step(const Batch& batch, const aprh_output& output);

  sdk::AbiGraph graph_;
  aprh_limits limits_;
  MemoryCost cost_;
  uint64_t token_limit_;
  bool has_windows_;
  bool has_states_;
  std::string backend_id_;
  std::string device_description_;
  const aprh_backend_api* api_ = nullptr;
  std::unique_ptr<aprh_backend, void (*)(aprh_backend*)> backend_{nullptr, nullptr};
  std::unique_ptr<aprh_program, void (*)(aprh_program*)> program_{nullptr, nullptr};
};

}  // namespace aprhost::core

// The stage that changes a model's dialect, and the entry `aprhost.source` that lets it be undone exactly.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "aprhost/sdk/container.hpp"

namespace aprhost::convert {

constexpr std::string_view kSourceKey = "aprhost.source";

// A model on its way through the chain.
class Draft {
 public:
  using AddTokenizer = std::function<void(sdk::Container& changed, std::vector<std::string>& notes)>;

  // Takes out the entries that describe one file: `seal` writes them afresh. Unless it is `reversible`,
  // the draft neither uses nor keeps a way back.
  Draft(sdk::Container container, bool reversible);

  sdk::Container& container() { return container_; }
  const sdk::Container& container() const { return container_; }

  // Takes what a stage has made of the container. The way back goes if it would undo the stage's work.
  void replace(sdk::Container changed, std::vector<std::string>& notes);

  // Returns lines for the plan. If the model came from that dialect, its keys, assets, names and types come
  // back. Otherwise they are made from its settings, `add_tokenizer` adds to them, and the present ones are
  // kept for the way back. Throws kCannotLoad if the architecture has no tables.
  std::vector<std::string> change_dialect(std::string_view dialect, const AddTokenizer& add_tokenizer);

  // The container with its `aprhost.source`.
  sdk::Container seal() const;

 private:
  sdk::Container container_;
  bool reversible_;
  std::optional<std::string> source_payload_;
};

// Under GGUF's names: llama.cpp has no kernels for norms, biases and convolutions in any type but f32.
void widen_vectors(sdk::Container& container, std::vector<std::string>& notes);

// Whether the container holds an `aprhost.source` that applies to it. Throws kMalformed if that is damaged.
bool check_source_entry(const sdk::Container& container);

}  // namespace aprhost::convert

// Writes a float32 NumPy array, piece by piece.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "apps/cli/signals.hpp"
#include "aprhost/sdk/file_draft.hpp"
#include "aprhost/sdk/tensor.hpp"

namespace aprhost::app {

// The file gets its name only from `finish`, so a failed or interrupted run leaves an earlier one whole.
class NpyWriter {
 public:
  // Throws if the file cannot be written.
  NpyWriter(std::string path, const sdk::Shape& shape);

  void append(std::span<const float> values);
  void finish();

 private:
  struct Output {
    explicit Output(const std::string& path) : draft(path) {}
    CleanStop stop;
    sdk::FileDraft draft;
  };

  // Made with the first values, so that a signal acts at once while a model is compiled.
  sdk::FileDraft& draft();

  std::string path_;
  std::string header_;
  std::optional<Output> output_;
};

}  // namespace aprhost::app

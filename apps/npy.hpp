// Writes a float32 NumPy array, piece by piece.
#pragma once

#include <cstdio>
#include <memory>
#include <span>
#include <string>

#include "aprhost/sdk/tensor.hpp"

namespace aprhost::app {

// The file gets its name only from `finish`, so a failed run leaves an earlier one whole.
class NpyWriter {
 public:
  NpyWriter(std::string path, const sdk::Shape& shape);
  NpyWriter(const NpyWriter&) = delete;
  NpyWriter& operator=(const NpyWriter&) = delete;
  ~NpyWriter();

  void append(std::span<const float> values);
  void finish();

 private:
  void require(bool succeeded) const;

  std::string path_;
  std::string partial_path_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
};

}  // namespace aprhost::app

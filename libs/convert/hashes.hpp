// The entry `aprhost.hashes`: a hash of each tensor's bytes.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "aprhost/sdk/container.hpp"
#include "aprhost/sdk/entries.hpp"
#include "core/tensor_hashes.hpp"
#include "libs/convert/pieces.hpp"

namespace aprhost::convert {

using core::kHashesKey;

// Reads every tensor, and throws kCheckFailed if one differs from its hash. Returns false if the container
// has no hashes that apply.
bool check_hashes(const sdk::Container& container, const Progress& progress);

// Stands between tensors and a writer, which reads each once and in order: computes their rows on all
// processors, and hashes them as they pass.
class HashingReader {
 public:
  HashingReader(std::span<const sdk::Tensor> sources, Progress progress);
  HashingReader(const HashingReader&) = delete;
  HashingReader& operator=(const HashingReader&) = delete;

  // For the writer. They point to this object.
  const std::vector<sdk::Tensor>& tensors() const { return tensors_; }
  // The entry for what has been read so far. Its size never changes.
  sdk::Value entry() const;

 private:
  struct Stream {
    sdk::Tensor source;
    sdk::Hasher hasher;
    uint64_t next_row = 0;
  };

  void read(Stream& stream, uint64_t first_row, uint64_t row_count, std::byte* out);

  Progress progress_;
  uint64_t done_bytes_ = 0;
  uint64_t total_bytes_;
  std::vector<Stream> streams_;
  std::vector<sdk::Tensor> tensors_;
};

}  // namespace aprhost::convert

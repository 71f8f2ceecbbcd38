// Tensor type ids. Upstream has used several numberings and no field says which, so the size decides.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "aprhost/sdk/mapped_file.hpp"
#include "aprhost/sdk/tensor.hpp"

namespace aprhost::formats::apr {

struct IndexEntry {
  std::string name;
  uint8_t type_id;
  sdk::Shape shape;
  uint64_t offset;  // From the start of the data.
  uint64_t byte_count;
};

std::optional<uint8_t> id_of(std::string_view type);

// The entry's bytes must lie inside the file. Encodings that only APR has are given, with the same values, as
// q4_0 or f32. `old_q4_k` says that id 8 is Q4_K, which has the size of APR-Q4.
sdk::Tensor read_tensor(const IndexEntry& entry, const std::shared_ptr<const sdk::MappedFile>& file,
                        uint64_t data_offset, bool old_q4_k);

}  // namespace aprhost::formats::apr

// SafeTensors: a length, a JSON table, then tensor data. A model is one such file or an index of several,
// with its configuration and tokenizer in files beside them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "aprhost/sdk/container.hpp"
#include "aprhost/sdk/mapped_file.hpp"

namespace aprhost::formats {

struct SafeTensors {
  static constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // As in the format's own library.

  static bool recognises(const std::string& path, std::string_view head) noexcept;
  static sdk::Container open(const std::string& path);

  static bool starts_like_file(const std::string& path, std::string_view head);
  // One file, without its siblings.
  static sdk::Container read_file(const std::shared_ptr<const sdk::MappedFile>& file);
  // The tensors of all the shards that an index lists.
  static sdk::Container read_index(const sdk::MappedFile& index);
  static const sdk::TensorType& type_of(std::string_view dtype);
};

}  // namespace aprhost::formats

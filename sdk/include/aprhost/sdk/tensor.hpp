// A row-major tensor whose bytes are mapped or made on demand. Copies share the bytes.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "aprhost/abi/container.h"
#include "aprhost/sdk/tensor_type.hpp"

struct aprh_mapped_file;

namespace aprhost::sdk {

class MappedFile;

using Shape = std::vector<uint64_t>;

// "[576, 1536]"
std::string to_string(const Shape& shape);

// A run of rows that can be read in place. aprhost/abi/draft/mapping.h states the contract.
struct MappedRows {
  const std::byte* data = nullptr;  // Null if the first is made on demand.
  uint64_t row_count = 0;
  uint64_t stride = 0;
  const aprh_mapped_file* file = nullptr;
};

// Where a tensor's rows come from. The functions are thread-safe, and `owner` or their captures keep alive
// all that they use.
struct TensorSource {
  const std::byte* data = nullptr;  // All rows, perhaps unaligned; or null, and then `read` is set.
  std::function<void(uint64_t first_row, uint64_t row_count, std::byte* out)> read;
  std::function<void(uint64_t first_row, uint64_t row_count)> evict;  // Optional.
  std::shared_ptr<const void> owner;
  std::function<MappedRows(uint64_t first_row, bool will_read)> locate = {};  // Optional.
};

class Tensor {
 public:
  static constexpr size_t kMaxRank = 8;
  static constexpr uint64_t kMaxValues = uint64_t{1} << 44;

  // Throws if the shape passes the limits above or its rows do not hold whole blocks.
  Tensor(std::string name, const TensorType& type, Shape shape, TensorSource source);

  // Throws if the file ends before the tensor does, with the bytes needed and the bytes there are.
  static Tensor mapped(std::string name, const TensorType& type, Shape shape,
                       const std::shared_ptr<const MappedFile>& file, uint64_t offset);
  static Tensor owned(std::string name, const TensorType& type, Shape shape, std::vector<std::byte> bytes);
  static Tensor from_floats(std::string name, Shape shape, std::span<const float> values);
  // Borrows `tensor`, which `owner` keeps alive if it is given.
  static Tensor from_abi(const aprh_tensor& tensor, std::shared_ptr<const void> owner = nullptr);

  const std::string& name() const { return name_; }
  const TensorType& type() const { return *type_; }
  const Shape& shape() const { return shape_; }
  uint64_t row_count() const { return row_count_; }
  uint64_t row_values() const { return shape_.empty() ? 1 : shape_.back(); }
  uint64_t row_bytes() const { return type_->bytes(row_values()); }
  uint64_t value_count() const { return row_count_ * row_values(); }
  uint64_t byte_count() const { return row_count_ * row_bytes(); }
  Tensor renamed(std::string name) const;

  // All rows, perhaps unaligned; null if they are made on demand.
  const std::byte* data() const { return source_->data; }
  // Some rows: in place if they are mapped, else in `scratch`.
  const std::byte* rows(uint64_t first_row, uint64_t count, std::vector<std::byte>& scratch) const;
  void read(uint64_t first_row, uint64_t count, std::byte* out) const;
  // Decodes as many rows as `out` holds. Throws if the type has no decoder.
  void decode(uint64_t first_row, std::span<float> out) const;
  std::vector<float> decode() const;
  // Lets the mapped pages of these rows leave memory. They stay readable.
  void evict(uint64_t first_row, uint64_t count) const;
  // The run that starts at a row. It may be read only after a call with `will_read`.
  MappedRows locate(uint64_t first_row, bool will_read) const;

  // Points into this object, which must neither move nor die while the result is in use.
  aprh_tensor to_abi() const;

 private:
  std::string name_;
  const TensorType* type_;
  Shape shape_;
  uint64_t row_count_;
  std::shared_ptr<const TensorSource> source_;
};

// Tensors as the ABI lists them. Borrows the tensors.
class AbiTensors {
 public:
  explicit AbiTensors(std::span<const Tensor> tensors);
  AbiTensors(const AbiTensors&) = delete;
  AbiTensors& operator=(const AbiTensors&) = delete;

  const aprh_tensor* const* data() const { return pointers_.data(); }

 private:
  std::vector<aprh_tensor> tensors_;
  std::vector<const aprh_tensor*> pointers_;
};

}  // namespace aprhost::sdk

#include "aprhost/sdk/tensor.hpp"

#include <algorithm>
#include <cassert>

#include "aprhost/abi/draft/mapping.h"
#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/mapped_file.hpp"
#include "aprhost/sdk/sized.hpp"

namespace aprhost::sdk {
namespace {

void check_shape(std::string_view name, const TensorType& type, const Shape& shape) {
  if (shape.size() > Tensor::kMaxRank) {
    fail(Status::kMalformed, "tensor '", name, "' has ", shape.size(), " dimensions; the limit is ",
         Tensor::kMaxRank);
  }
  uint64_t product = 1;
  for (const uint64_t extent : shape) {
    if (extent > Tensor::kMaxValues / product) {
      fail(Status::kMalformed, "tensor '", name, "' has the impossible shape ", to_string(shape));
    }
    product *= std::max<uint64_t>(extent, 1);
  }
  if ((shape.empty() ? 1 : shape.back()) % type.block_values != 0) {
    fail(Status::kMalformed, "tensor '", name, "' has shape ", to_string(shape), ", but rows of ", type.name,
         " need a multiple of ", type.block_values, " values");
  }
}

aprh_status read_rows(void* self, uint64_t first, uint64_t count, void* out, aprh_error* error) {
  return guard(error, [&] { unwrap<Tensor>(self).read(first, count, static_cast<std::byte*>(out)); });
}

const void* query_tensor(const aprh_tensor* tensor, aprh_str id) {
  static constexpr aprh_mapping_api kMapping = {
      .struct_size = sizeof(aprh_mapping_api),
      .locate = [](void* self, uint64_t first, uint32_t will_read, aprh_mapped_rows* out, aprh_error* error) {
        return guard(error, [&] {
          const MappedRows rows = unwrap<Tensor>(self).locate(first, will_read != 0);
          *out = {rows.data, rows.row_count, rows.stride, rows.file};
        });
      }};
  return tensor->read == read_rows && view(id) == APRH_MAPPING_ID ? &kMapping : nullptr;
}

}  // namespace

std::string to_string(const Shape& shape) { return concat('[', join(shape), ']'); }

Tensor::Tensor(std::string name, const TensorType& type, Shape shape, TensorSource source)
    : name_(std::move(name)),
      type_(&type),
      shape_(std::move(shape)),
      row_count_(1),
      source_(std::make_shared<TensorSource>(std::move(source))) {
  check_shape(name_, type, shape_);
  for (size_t i = 0; i + 1 < shape_.size(); ++i) row_count_ *= shape_[i];
}

Tensor Tensor::mapped(std::string name, const TensorType& type, Shape shape,
                      const std::shared_ptr<const MappedFile>& file, uint64_t offset) {
  Tensor tensor(std::move(name), type, std::move(shape), {});
  const uint64_t present = file->size() - std::min(offset, file->size());
  if (offset > file->size() || tensor.byte_count() > present) {
    fail(Status::kMalformed, "truncated: tensor '", tensor.name(), "' needs ", tensor.byte_count(),
         " bytes at offset ", offset, ", but the file has only ", present, " there (", file->size(),
         " in all)");
  }
  tensor.source_ = std::make_shared<TensorSource>(TensorSource{
      .data = reinterpret_cast<const std::byte*>(file->content().data()) + offset,
      .read =
          [file, offset, row_bytes = tensor.row_bytes()](uint64_t first, uint64_t count, std::byte* out) {
            file->read(offset + first * row_bytes, {out, count * row_bytes});
          },
      .evict = [file, offset, row_bytes = tensor.row_bytes()](
                   uint64_t first,
                   uint64_t count) { file->evict(offset + first * row_bytes, count * row_bytes); },
      .owner = file,
      .locate = [file, offset, row_count = tensor.row_count(), row_bytes = tensor.row_bytes()](
                    uint64_t first, bool will_read) -> MappedRows {
        return {reinterpret_cast<const std::byte*>(file->content().data()) + offset + first * row_bytes,
                row_count - first, row_bytes, file->mapping(will_read)};
      }});
  return tensor;
}

Tensor Tensor::owned(std::string name, const TensorType& type, Shape shape, std::vector<std::byte> bytes) {
  const auto owner = std::make_shared<std::vector<std::byte>>(std::move(bytes));
  Tensor tensor(std::move(name), type, std::move(shape), {.data = owner->data(), .owner = owner});
  assert(tensor.byte_count() == owner->size());
  return tensor;
}

Tensor Tensor::from_floats(std::string name, Shape shape, std::span<const float> values) {
  const auto bytes = std::as_bytes(values);
  return owned(std::move(name), tensor_type("f32"), std::move(shape), {bytes.begin(), bytes.end()});
}

Tensor Tensor::from_abi(const aprh_tensor& theirs, std::shared_ptr<const void> owner) {
  if (theirs.struct_size == 0) fail(Status::kCannotLoad, "a tensor's struct_size is not set");
  const aprh_tensor abi = complete(&theirs);
  TensorSource source{.data = static_cast<const std::byte*>(abi.data), .owner = std::move(owner)};
  if (abi.read != nullptr) {
    source.read = [read = abi.read, context = abi.context](uint64_t first, uint64_t count, std::byte* out) {
      call(read, context, first, count, out);
    };
  }
  if (abi.evict != nullptr) source.evict = std::bind_front(abi.evict, abi.context);
  if (const void* table = abi.query != nullptr ? abi.query(&abi, sdk::to_abi(APRH_MAPPING_ID)) : nullptr) {
    source.locate = [locate = static_cast<const aprh_mapping_api*>(table)->locate, context = abi.context](
                        uint64_t first, bool will_read) -> MappedRows {
      aprh_mapped_rows rows = {};
      call(locate, context, first, uint32_t{will_read}, &rows);
      return {static_cast<const std::byte*>(rows.data), rows.row_count, rows.stride, rows.file};
    };
  }
  Tensor tensor(std::string(view(abi.name)), tensor_type(view(abi.type)),
                Shape(abi.shape, abi.shape + abi.rank), std::move(source));
  if (abi.data == nullptr && abi.read == nullptr && tensor.byte_count() != 0)
    fail(Status::kCannotLoad, "tensor '", tensor.name(), "' has neither data nor a function that reads it");
  return tensor;
}

Tensor Tensor::renamed(std::string name) const {
  Tensor copy = *this;
  copy.name_ = std::move(name);
  return copy;
}

const std::byte* Tensor::rows(uint64_t first_row, uint64_t count, std::vector<std::byte>& scratch) const {
  if (data() != nullptr) return data() + first_row * row_bytes();
  scratch.resize(count * row_bytes());
  read(first_row, count, scratch.data());
  return scratch.data();
}

void Tensor::read(uint64_t first_row, uint64_t count, std::byte* out) const {
  assert(first_row + count <= row_count_);
  if (count * row_bytes() == 0) return;
  // A file's `read` notices if the file has changed, and its mapping does not.
  if (source_->read) {
    source_->read(first_row, count, out);
  } else {
    std::copy_n(data() + first_row * row_bytes(), count * row_bytes(), out);
  }
}

void Tensor::decode(uint64_t first_row, std::span<float> out) const {
  if (type_->decode == nullptr) {
    fail(Status::kCannotLoad, "tensor '", name_, "' has type ", type_->name, ", which cannot be decoded");
  }
  if (out.empty()) return;
  std::vector<std::byte> scratch;
  type_->decode(rows(first_row, out.size() / row_values(), scratch), out);
}

std::vector<float> Tensor::decode() const {
  std::vector<float> values(value_count());
  decode(0, values);
  return values;
}

void Tensor::evict(uint64_t first_row, uint64_t count) const {
  if (source_->evict) source_->evict(first_row, count);
}

MappedRows Tensor::locate(uint64_t first_row, bool will_read) const {
  assert(first_row < row_count_);
  if (source_->locate) return source_->locate(first_row, will_read);
  if (data() == nullptr) return {};
  return {data() + first_row * row_bytes(), row_count_ - first_row, row_bytes()};
}

aprh_tensor Tensor::to_abi() const {
  return {
      .struct_size = sizeof(aprh_tensor),
      .rank = static_cast<uint32_t>(shape_.size()),
      .shape = shape_.data(),
      .name = sdk::to_abi(name_),
      .type = sdk::to_abi(type_->name),
      .data = data(),
      .context = const_cast<Tensor*>(this),
      .read = read_rows,
      .evict = [](void* self, uint64_t first, uint64_t count) { unwrap<Tensor>(self).evict(first, count); },
      .query = query_tensor,
  };
}

AbiTensors::AbiTensors(std::span<const Tensor> tensors) {
  for (const Tensor& tensor : tensors) tensors_.push_back(tensor.to_abi());
  for (const aprh_tensor& tensor : tensors_) pointers_.push_back(&tensor);
}

}  // namespace aprhost::sdk

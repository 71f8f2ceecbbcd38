#include "plugins/formats/shared/tensor_writer.hpp"

#include <algorithm>
#include <future>

#include "plugins/formats/shared/layout.hpp"

namespace aprhost::formats {
namespace {

constexpr uint64_t kPieceBytes = 4 << 20;

}  // namespace

void TensorWriter::append(const sdk::Tensor& tensor, uint64_t alignment) {
  if (tensor.byte_count() == 0) return;
  const uint64_t piece_rows = std::max<uint64_t>(kPieceBytes / tensor.row_bytes(), 1);
  for (uint64_t first = 0; first < tensor.row_count(); first += piece_rows) {
    const uint64_t count = std::min(piece_rows, tensor.row_count() - first);
    const uint64_t byte_count = count * tensor.row_bytes();
    scratch_.resize(std::max<uint64_t>(scratch_.size(), byte_count));
    tensor.read(first, count, scratch_.data());
    append({reinterpret_cast<const char*>(scratch_.data()), byte_count});
    tensor.evict(first, count);
  }
  for (uint64_t left = round_up(tensor.byte_count(), alignment) - tensor.byte_count(); left != 0;) {
    const std::string zeros(std::min(left, kPieceBytes), '\0');
    append(zeros);
    left -= zeros.size();
  }
}

void TensorWriter::append(std::string_view bytes) {
  // The writer mostly waits for the disk, so this is no work for the pool, whose threads spin when idle.
  const auto policy = bytes.size() >= kPieceBytes / 8 ? std::launch::async : std::launch::deferred;
  std::future<void> observed;
  if (observer_) observed = std::async(policy, std::ref(observer_), bytes);
  output_.write(file_, offset_, bytes);
  if (observer_) observed.get();
  offset_ += bytes.size();
}

void refuse_to_store(const sdk::Tensor& tensor, std::string_view reason) {
  sdk::fail(sdk::Status::kCannotLoad, "cannot store tensor '", tensor.name(), "' (", tensor.type().name, ' ',
            sdk::to_string(tensor.shape()), "): ", reason);
}

}  // namespace aprhost::formats

#include "libs/convert/pieces.hpp"

#include <algorithm>
#include <atomic>

#include "aprhost/sdk/threads.hpp"

namespace aprhost::convert {

uint64_t byte_count(std::span<const sdk::Tensor> tensors) {
  uint64_t sum = 0;
  for (const sdk::Tensor& tensor : tensors) sum += tensor.byte_count();
  return sum;
}

void for_each_piece(const sdk::Tensor& tensor, const std::function<void(uint64_t, uint64_t)>& body) {
  constexpr uint64_t kPieceValues = 1 << 18;
  constexpr uint64_t kEvictionBytes = 8 << 20;  // Each eviction interrupts the other threads.
  if (tensor.value_count() == 0) return;
  const uint64_t piece_rows = std::max<uint64_t>(kPieceValues / tensor.row_values(), 1);
  for (uint64_t first = 0, evicted = 0; first < tensor.row_count();) {
    const uint64_t count = std::min(piece_rows, tensor.row_count() - first);
    body(first, count);
    first += count;
    if ((first - evicted) * tensor.row_bytes() >= kEvictionBytes || first == tensor.row_count()) {
      tensor.evict(evicted, first - evicted);
      evicted = first;
    }
  }
}

void for_each_tensor(std::span<const sdk::Tensor> tensors, std::string_view label, const Progress& progress,
                     const std::function<void(size_t)>& body) {
  const uint64_t total = byte_count(tensors);
  std::atomic<uint64_t> done = 0;
  // No task waits for another, so SMT siblings and little cores help too.
  sdk::parallel_for(tensors.size(), sdk::available_processors(), [&](uint64_t index) {
    body(index);
    if (progress) progress(label, done += tensors[index].byte_count(), total);
  });
}

}  // namespace aprhost::convert

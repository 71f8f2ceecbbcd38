#include "libs/convert/hashes.hpp"

#include <algorithm>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/threads.hpp"

namespace aprhost::convert {
namespace {

using sdk::Status;
using sdk::Tensor;

std::string_view as_text(const std::byte* bytes, uint64_t count) {
  return {reinterpret_cast<const char*>(bytes), count};
}

std::string hash_of(const Tensor& tensor) {
  sdk::Hasher hasher;
  std::vector<std::byte> scratch;
  for_each_piece(tensor, [&](uint64_t first, uint64_t count) {
    hasher.add(as_text(tensor.rows(first, count, scratch), count * tensor.row_bytes()));
  });
  return hasher.hex();
}

}  // namespace

bool check_hashes(const sdk::Container& container, const Progress& progress) {
  const std::vector<Tensor>& tensors = container.tensors;
  const std::optional<std::vector<std::string>> stored = core::stored_hashes(container);
  if (!stored) {
    // This gives the notice that says why an entry does not apply.
    if (const sdk::Value* entry = container.metadata.find(kHashesKey))
      sdk::read_entry(kHashesKey, *entry, sdk::fingerprint({.tensors = tensors}));
    return false;
  }

  std::vector<std::string> actual(tensors.size());
  for_each_tensor(tensors, "checking", progress, [&](size_t i) { actual[i] = hash_of(tensors[i]); });
  std::vector<std::string_view> damaged;
  for (const size_t i : core::order_by_name(tensors)) {
    if ((*stored)[i] != actual[i]) damaged.push_back(tensors[i].name());
  }
  if (!damaged.empty()) {
    sdk::fail(Status::kCheckFailed, "tensor '", damaged.front(), "' does not match its hash",
              damaged.size() > 1 ? sdk::concat(", nor do ", damaged.size() - 1, " more") : "",
              ": the bytes have changed since the file was written");
  }
  return true;
}

HashingReader::HashingReader(std::span<const Tensor> sources, Progress progress)
    : progress_(std::move(progress)), total_bytes_(byte_count(sources)) {
  for (const Tensor& source : sources) streams_.push_back({source});
  for (Stream& stream : streams_) {
    tensors_.emplace_back(
        stream.source.name(), stream.source.type(), stream.source.shape(),
        sdk::TensorSource{
            .read = [this, &stream](uint64_t first, uint64_t count,
                                    std::byte* out) { read(stream, first, count, out); },
            .evict = [&stream](uint64_t first, uint64_t count) { stream.source.evict(first, count); }});
  }
}

sdk::Value HashingReader::entry() const {
  std::string digits;
  for (const size_t i : core::order_by_name(tensors_)) digits += streams_[i].hasher.hex();
  return sdk::make_entry(sdk::fingerprint({.tensors = tensors_}), digits);
}

void HashingReader::read(Stream& stream, uint64_t first_row, uint64_t row_count, std::byte* out) {
  constexpr uint64_t kTaskValues = 1 << 16;
  static const unsigned thread_count = sdk::available_processors();
  const Tensor& source = stream.source;
  if (first_row != stream.next_row) {
    sdk::fail(Status::kFailed, "the format plugin read the rows of '", source.name(), "' out of order");
  }
  if (source.data() != nullptr) {
    source.read(first_row, row_count, out);
  } else {
    const uint64_t task_rows = std::max<uint64_t>(kTaskValues / source.row_values(), 1);
    sdk::parallel_for((row_count + task_rows - 1) / task_rows, thread_count, [&](uint64_t task) {
      const uint64_t row = task * task_rows;
      source.read(first_row + row, std::min(task_rows, row_count - row), out + row * source.row_bytes());
    });
  }
  stream.hasher.add(as_text(out, row_count * source.row_bytes()));
  stream.next_row += row_count;
  done_bytes_ += row_count * source.row_bytes();
  if (progress_) progress_("writing", done_bytes_, total_bytes_);
}

}  // namespace aprhost::convert

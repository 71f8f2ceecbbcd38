#include "plugins/backends/cpu/weights/mapped_weights.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <utility>

#include "aprhost/abi/draft/mapping.h"
#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/threads.hpp"
#include "plugins/backends/cpu/memory.hpp"

namespace aprhost::cpu {
namespace {

using Stretch = std::span<const std::byte>;

constexpr size_t kSegmentBytes = 2 << 20;

// Calls madvise for the pages that hold the bytes, for at most `most` bytes at a time.
void advise(Stretch bytes, int advice, uintptr_t most) {
  static const auto kPageBytes = static_cast<uintptr_t>(::sysconf(_SC_PAGESIZE));
  const auto begin = reinterpret_cast<uintptr_t>(bytes.data());
  const uintptr_t end = begin + bytes.size();
  for (uintptr_t at = begin - begin % kPageBytes; at < end; at += most)
    ::madvise(reinterpret_cast<void*>(at), std::min(most, end - at), advice);
}

// Queues reads of the pages that are not in memory, and of no others. Of one request, Linux reads no more
// than suits the device, which by default is 128 KiB.
void start_reading(Stretch bytes) { advise(bytes, MADV_WILLNEED, 128 << 10); }

// From then on a fault reads 2 MiB and queues the next, in huge pages where the file system has them. Those
// cost the system far less than the small ones that start_reading gives.
void expect_in_order(Stretch bytes) { advise(bytes, MADV_HUGEPAGE, INTPTR_MAX); }

bool may_have_hole(Stretch bytes) {
  constexpr std::byte kZeros[8] = {};
  const size_t length = std::min(bytes.size(), sizeof kZeros);
  const auto has_zeros_at = [&](size_t at) { return std::memcmp(&bytes[at], kZeros, length) == 0; };
  for (size_t at = 0; at + length < bytes.size(); at += APRH_MAPPING_SAMPLE_BYTES) {
    if (has_zeros_at(at)) return true;
  }
  return has_zeros_at(bytes.size() - length);
}

uint64_t disk_activity() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return usage.ru_inblock + usage.ru_majflt;
}

}  // namespace

std::vector<RowRun> find_runs(const sdk::Tensor& tensor) {
  std::vector<RowRun> runs;
  for (size_t row = 0; row < tensor.row_count();) {
    const sdk::MappedRows rows = tensor.locate(row, false);
    if (rows.data == nullptr || rows.row_count == 0 || row % rows_of_one(tensor) % kPanelRows != 0) return {};
    runs.push_back({row, rows.data, rows.stride});
    row += rows.row_count;
  }
  return runs;
}

const RowRun* MappedTensor::run_of(size_t row) const {
  return &*std::prev(std::ranges::upper_bound(runs_, row, {}, &RowRun::first_row));
}

PanelRows MappedTensor::panel(size_t expert, size_t index) const {
  const size_t row = expert * rows_ + index * kPanelRows;
  const RowRun& run = *run_of(row);
  return {run.data + (row - run.first_row) * run.stride, run.stride, row_bytes_,
          std::min(kPanelRows, rows_ - index * kPanelRows)};
}

template <class Visit>
void MappedTensor::for_each_stretch(size_t first_row, size_t row_count, Visit visit) const {
  const size_t end_row = first_row + row_count;
  for (const RowRun* run = run_of(first_row); first_row < end_row; ++run) {
    const size_t next_row = run == &runs_.back() ? end_row : std::min(end_row, run[1].first_row);
    visit(Stretch(run->data + (first_row - run->first_row) * run->stride,
                  (next_row - first_row - 1) * run->stride + row_bytes_));
    first_row = next_row;
  }
}

void MappedTensor::prefetch(size_t expert) const {
  for (size_t i = 0; i < segments_per_matrix_; ++i)
    owner_->request(owner_->segments_[first_segment_ + expert * segments_per_matrix_ + i]);
}

void MappedTensor::announce(size_t expert, size_t first_panel, size_t count) const {
  for (size_t i = first_panel / segment_panels_; i * segment_panels_ < first_panel + count; ++i)
    owner_->look_for_holes(owner_->segments_[first_segment_ + expert * segments_per_matrix_ + i]);
}

const MappedTensor* MappedWeights::add(const sdk::Tensor& tensor, std::vector<RowRun> runs) {
  MappedTensor& added = tensors_.emplace_back();
  added.owner_ = this;
  added.tensor_ = &tensor;
  added.runs_ = std::move(runs);
  added.rows_ = rows_of_one(tensor);
  added.row_bytes_ = tensor.row_bytes();
  added.segment_panels_ = divide_up(kSegmentBytes, kPanelRows * added.row_bytes_);
  added.segments_per_matrix_ = divide_up(added.panel_count(), added.segment_panels_);
  added.first_segment_ = segments_.size();
  const size_t segment_rows = added.segment_panels_ * kPanelRows;
  for (size_t first = 0; first < tensor.row_count(); first += added.rows_) {
    for (size_t row = 0; row < added.rows_; row += segment_rows)
      segments_.emplace_back(&added, first + row, std::min(segment_rows, added.rows_ - row));
  }
  return &added;
}

size_t MappedWeights::file_bytes() const {
  size_t bytes = 0;
  for (const MappedTensor& mapped : tensors_) bytes += mapped.tensor_->byte_count();
  return bytes;
}

size_t MappedWeights::own_bytes() const {
  constexpr size_t kBytesPerTableByte = 4096 / 8;
  size_t bytes = file_bytes() / kBytesPerTableByte + segments_.size() * sizeof(Segment);
  for (const MappedTensor& mapped : tensors_)
    bytes += sizeof mapped + mapped.runs_.capacity() * sizeof(RowRun);
  return bytes;
}

void MappedWeights::load(unsigned thread_count) {
  std::mutex mutex;
  sdk::parallel_for(tensors_.size(), thread_count, [&](uint64_t index) {
    const MappedTensor& mapped = tensors_[index];
    const sdk::Tensor& tensor = *mapped.tensor_;
    if (matrix_count(tensor) == 1) mapped.for_each_stretch(0, tensor.row_count(), expect_in_order);
    for (const RowRun& run : mapped.runs_) {
      const aprh_mapped_file* file = tensor.locate(run.first_row, true).file;
      const std::lock_guard lock(mutex);
      if (file != nullptr && std::ranges::count(files_, file) == 0) files_.push_back(file);
    }
  });
  disk_activity_ = disk_activity();
}

// In both, all but the first caller leave the cache line shared.
void MappedWeights::request(Segment& segment) const {
  if (segment.requested != epoch_ && segment.requested.exchange(epoch_) != epoch_)
    segment.tensor->for_each_stretch(segment.first_row, segment.row_count, start_reading);
}

void MappedWeights::look_for_holes(Segment& segment) {
  if (segment.is_seen || segment.is_seen.exchange(true)) return;
  segment.tensor->for_each_stretch(segment.first_row, segment.row_count, [&](Stretch bytes) {
    segment.is_suspect = segment.is_suspect || may_have_hole(bytes);
  });
  if (segment.is_suspect) has_suspects_ = true;
}

// The host knows holes from the zeros of a sound model, and its `read` throws for them.
void MappedWeights::clear_suspects() {
  std::vector<std::byte> rows;
  for (Segment& segment : segments_) {
    if (!segment.is_suspect) continue;
    rows.resize(segment.row_count * segment.tensor->row_bytes_);
    segment.tensor->tensor_->read(segment.first_row, segment.row_count, rows.data());
    segment.is_suspect = false;
  }
  has_suspects_ = false;
}

void MappedWeights::finish_step() {
  if (is_empty()) return;
  for (const aprh_mapped_file* file : files_) sdk::call(file->verify, file->context);
  if (has_suspects_) clear_suspects();
  const uint64_t activity = disk_activity();
  if (std::exchange(disk_activity_, activity) != activity) ++epoch_;
}

}  // namespace aprhost::cpu

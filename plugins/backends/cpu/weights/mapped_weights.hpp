// Matrices that stay in the model's file: where their rows lie, when they are read from the disk, and whether
// they can be trusted. aprhost/abi/draft/mapping.h says what that takes.
#pragma once

#include <atomic>
#include <deque>
#include <span>
#include <vector>

#include "aprhost/sdk/tensor.hpp"
#include "plugins/backends/cpu/weights/pack.hpp"

namespace aprhost::cpu {

// Rows of a tensor at even distances, up to the next run's first.
struct RowRun {
  size_t first_row;
  const std::byte* data;
  size_t stride;
};

inline size_t rows_of_one(const sdk::Tensor& stack) { return stack.shape()[stack.shape().size() - 2]; }
inline size_t matrix_count(const sdk::Tensor& stack) { return stack.row_count() / rows_of_one(stack); }

// Empty unless each panel of the tensor lies in one run. It reads no weights.
std::vector<RowRun> find_runs(const sdk::Tensor& tensor);

class MappedWeights;

// One matrix, or a stack of experts. The functions are thread-safe and allocate nothing.
class MappedTensor {
 public:
  size_t panel_count() const { return (rows_ + kPanelRows - 1) / kPanelRows; }
  PanelRows panel(size_t expert, size_t index) const;
  // Starts reading one expert from the disk.
  void prefetch(size_t expert) const;
  // Must come before these panels are read.
  void announce(size_t expert, size_t first_panel, size_t count) const;

 private:
  friend class MappedWeights;

  const RowRun* run_of(size_t row) const;
  // Calls visit(bytes) for each stretch of the mapping that holds some of the rows.
  template <class Visit>
  void for_each_stretch(size_t first_row, size_t row_count, Visit visit) const;

  MappedWeights* owner_;
  const sdk::Tensor* tensor_;
  std::vector<RowRun> runs_;
  size_t rows_;  // Of one matrix.
  size_t row_bytes_;
  size_t segment_panels_;
  size_t segments_per_matrix_;
  size_t first_segment_;
};

class MappedWeights {
 public:
  // Borrows the tensor.
  const MappedTensor* add(const sdk::Tensor& tensor, std::vector<RowRun> runs);

  bool is_empty() const { return tensors_.empty(); }
  size_t file_bytes() const;
  // Of this object, and of the system's page tables.
  size_t own_bytes() const;

  // Has the host make the checks that need whole tensors, and tells the system how they will be read.
  void load(unsigned thread_count);
  // Throws unless all that the step has read was the model's. No other function may be running.
  void finish_step();

 private:
  friend class MappedTensor;

  // Some panels of one matrix, which are checked together.
  struct Segment {
    Segment(const MappedTensor* whole, size_t first, size_t count)
        : tensor(whole), first_row(first), row_count(count) {}

    const MappedTensor* tensor;
    size_t first_row;
    size_t row_count;
    // The epoch in which it was last asked for.
    std::atomic<uint32_t> requested = 0;
    std::atomic<bool> is_seen = false;
    bool is_suspect = false;  // It has zeros that the host has not yet judged.
  };

  void request(Segment& segment) const;
  void look_for_holes(Segment& segment);
  void clear_suspects();

  std::deque<MappedTensor> tensors_;
  std::deque<Segment> segments_;
  std::vector<const aprh_mapped_file*> files_;
  // It moves on after each step in which the process has read from a disk. Otherwise nothing has had to make
  // room, and what was requested is taken to be in memory still.
  uint32_t epoch_ = 1;
  uint64_t disk_activity_ = 0;
  std::atomic<bool> has_suspects_ = false;
};

}  // namespace aprhost::cpu

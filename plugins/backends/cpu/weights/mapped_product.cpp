#include "plugins/backends/cpu/weights/mapped_product.hpp"

#include <algorithm>
#include <bit>

#include "plugins/backends/cpu/source_blocks.hpp"

namespace aprhost::cpu {
namespace {

// Up to this many rows, memory is the limit. It stays busy only if packing, which prefetches, and multiplying
// take turns every few kilobytes.
constexpr size_t kStreamedRows = 8;
// What is packed for one product with more rows. It stays in the L2 cache.
constexpr size_t kStagedPanelBytes = 512 << 10;

constexpr size_t kMostPacePanels = 2;

// A *piece* is a few blocks of a panel.
struct Pace {
  size_t panel_count;  // That take turns.
  size_t piece_bytes;  // Of each row, roughly, as is the next.
  size_t ahead_bytes;
};

// One panel of floats has too few sums to keep the multipliers busy.
Pace pace_of(Form form) { return form <= kBf16 ? Pace{kMostPacePanels, 64, 384} : Pace{1, 288, 864}; }

size_t staged_panels(const Matrix& matrix) {
  return std::max<size_t>(kStagedPanelBytes / matrix.panel_bytes / 2, 1) * 2;
}

// Packs a matrix's panels piece by piece, and meanwhile prefetches the pieces that will follow.
class PieceReader {
 public:
  PieceReader(const Kernels& kernels, const Matrix& matrix)
      : kernels_(kernels),
        matrix_(matrix),
        piece_blocks_(std::bit_floor(
            std::max<size_t>(pace_of(matrix.form).piece_bytes / kSourceBytes[matrix.form], 1))),
        ahead_blocks_(std::min(
            round_up(divide_up(pace_of(matrix.form).ahead_bytes, kSourceBytes[matrix.form]), piece_blocks_),
            matrix.block_count)) {
    matrix.mapped->announce(matrix.expert_index, matrix.first_panel, matrix.panel_count);
  }

  struct Panel {
    PanelRows rows;
    uintptr_t to_next;  // From the end of its first row to the panel that is read after it.
  };

  Panel panel(size_t index, size_t next_index) const {
    const MappedTensor& mapped = *matrix_.mapped;
    const PanelRows rows = mapped.panel(matrix_.expert_index, matrix_.first_panel + index);
    const size_t next = std::min(matrix_.first_panel + next_index, mapped.panel_count() - 1);
    return {rows, reinterpret_cast<uintptr_t>(mapped.panel(matrix_.expert_index, next).first) -
                      reinterpret_cast<uintptr_t>(rows.first) -
                      matrix_.block_count * kSourceBytes[matrix_.form]};
  }

  // Of the piece that starts at a block.
  size_t blocks_at(size_t block) const { return std::min(piece_blocks_, matrix_.block_count - block); }

  // Calls read(first, count, ahead) for the blocks that prefetch in their own rows, and for those that do in
  // the next panel's.
  template <class Read>
  void split(const Panel& panel, size_t block, size_t count, Read read) const {
    const uintptr_t ahead = ahead_blocks_ * kSourceBytes[matrix_.form];
    const size_t turn = std::clamp(matrix_.block_count - ahead_blocks_, block, block + count);
    if (turn != block) read(block, turn - block, ahead);
    if (turn != block + count) read(turn, block + count - turn, ahead + panel.to_next);
  }

  void pack(const Panel& panel, size_t block, std::byte* out) const {
    split(panel, block, blocks_at(block), [&](size_t first, size_t count, uintptr_t ahead) {
      pack_blocks(kernels_, matrix_.form, panel.rows, first, count,
                  out + (first - block) * kLayouts[matrix_.form].block_bytes, ahead);
    });
  }

  void pack_whole(size_t index, std::byte* out) const {
    const Panel whole = panel(index, index + 1);
    for (size_t block = 0; block < matrix_.block_count; block += piece_blocks_)
      pack(whole, block, out + block * kLayouts[matrix_.form].block_bytes);
  }

 private:
  const Kernels& kernels_;
  const Matrix& matrix_;
  size_t piece_blocks_;
  size_t ahead_blocks_;
};

void multiply_streamed(const PieceReader& reader, const MatrixKernels& multiplier, MultiplyDirectly direct,
                       Form form, const Product& whole, std::byte* room) {
  const size_t most_panels = pace_of(form).panel_count;
  Product p = whole;
  p.panels = room;
  for (size_t first = 0; first < whole.panel_count; first += most_panels) {
    p.panel_count = std::min(most_panels, whole.panel_count - first);
    p.out = whole.out + first * kPanelRows;
    PieceReader::Panel panels[kMostPacePanels];
    for (size_t i = 0; i < p.panel_count; ++i) panels[i] = reader.panel(first + i, first + i + p.panel_count);
    if (const PanelRows& rows = panels[0].rows;
        direct != nullptr && p.panel_count == 1 && rows.row_count == kPanelRows) {
      const uintptr_t to_next = whole.block_count * kSourceBytes[form] + panels[0].to_next;
      direct({rows.first, rows.stride, whole.block_count, to_next, room}, whole.inputs, p.out);
      continue;
    }
    for (size_t block = 0; block < whole.block_count; block += p.block_count) {
      p.block_count = reader.blocks_at(block);
      p.panel_bytes = p.block_count * kLayouts[form].block_bytes;
      p.inputs = whole.inputs + block * multiplier.input_block_bytes;
      p.continues = block != 0;
      for (size_t i = 0; i < p.panel_count; ++i) reader.pack(panels[i], block, room + i * p.panel_bytes);
      multiplier.multiply(p);
    }
  }
}

void multiply_in_stages(const PieceReader& reader, const MatrixKernels& multiplier, size_t most_panels,
                        const Product& whole, std::byte* room) {
  Product p = whole;
  p.panels = room;
  for (size_t first = 0; first < whole.panel_count; first += most_panels) {
    p.panel_count = std::min(most_panels, whole.panel_count - first);
    p.out = whole.out + first * kPanelRows;
    for (size_t i = 0; i < p.panel_count; ++i) reader.pack_whole(first + i, room + i * p.panel_bytes);
    multiplier.multiply(p);
  }
}

}  // namespace

size_t packing_room_bytes(const Matrix& matrix) {
  return std::min(staged_panels(matrix), matrix.panel_count) * matrix.panel_bytes;
}

void multiply_mapped(const Kernels& kernels, const MatrixKernels& multiplier, MultiplyDirectly direct,
                     const Matrix& matrix, const Product& product, std::byte* room) {
  const PieceReader reader(kernels, matrix);
  if (product.row_count <= kStreamedRows && multiplier.can_continue) {
    multiply_streamed(reader, multiplier, direct, matrix.form, product, room);
  } else {
    multiply_in_stages(reader, multiplier, staged_panels(matrix), product, room);
  }
}

void pack_mapped_panel(const Kernels& kernels, const Matrix& matrix, std::byte* room) {
  matrix.mapped->announce(matrix.expert_index, matrix.first_panel, 1);
  pack_blocks(kernels, matrix.form, matrix.mapped->panel(matrix.expert_index, matrix.first_panel), 0,
              matrix.block_count, room);
}

}  // namespace aprhost::cpu

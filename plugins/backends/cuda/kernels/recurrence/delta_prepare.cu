// All of gated_delta's WY form that does not depend on the state, with the convolution before it. A block
// takes one tile, one head of keys, and the heads that read it.
#include "plugins/backends/cuda/kernels/recurrence/delta_tiles.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kPrepareWarps = 4;
constexpr uint32_t kPrepareThreads = kPrepareWarps * kLanes;

// What the solver of one head needs from the other warps.
struct HeadGates {
  float decays[kDeltaTileRows];
  float strengths[kDeltaTileRows];
  uint32_t bad_rows[kPrepareWarps];  // A bit for each row in which the warp saw something that is not finite.
};

template <uint32_t kDepth>
struct PrepareShared {
  union {
    float inputs[2 * kDeltaTileRows][kDepth + 4];  // K and Q before they are normalised.
    TileKeys<kDepth> keys;
  };
  float products[2][kDeltaTileRows][kDeltaTileRows];  // K K' and Q K', with zeros above the diagonal.
  HeadGates gates[2];                                 // Of even and of odd turns.
  bool has_bad_key[kDeltaTileRows];
};

__device__ __forceinline__ uint32_t union_of_lanes(uint32_t bits) {
#pragma unroll
  for (uint32_t mask = 1; mask < kLanes; mask *= 2) bits |= __shfl_xor_sync(kAllLanes, bits, mask);
  return bits;
}

// The block's rows.
struct TileRows {
  __device__ __forceinline__ explicit TileRows(const Runs& runs)
      : count(at_most(runs.row_count - first, kDeltaTileRows)) {
    const uint32_t i = lane_index();
    const bool starts_run = i < count && runs.rows[first + i].run_offset == 0;
    if (i < count) end_state = runs.rows[first + i].end_state;
    run_starts = union_of_lanes(starts_run ? 1U << i : 0);
    piece_starts = union_of_lanes(end_state != APRH_NO_STATE ? 2U << i : 1);
  }

  uint32_t first = blockIdx.y * kDeltaTileRows;
  uint32_t count;
  uint32_t end_state = APRH_NO_STATE;  // Of the row with the lane's index.
  uint32_t run_starts;                 // A bit for each row.
  uint32_t piece_starts;               // Those that all heads have.
};

// A column of q, k or v. Reading and convolving are apart, so that several columns can be on their way.
class TileColumn {
 public:
  __device__ __forceinline__ TileColumn(const Delta& delta, const TileRows& tile, const Columns& from,
                                        uint32_t head, uint32_t size, uint32_t element)
      : column_(from.offset + head * size + element),
        is_convolved_(element < size && delta.convolution.weights != nullptr) {
    if (element >= size) return;
    const float* next = from.values + size_t{tile.first} * from.stride + column_;
#pragma unroll
    for (uint32_t i = 0; i < kDeltaTileRows; ++i, next += from.stride) {
      if (i < tile.count) values[i] = *next;
    }
    if (is_convolved_) window_.load(delta.convolution, delta.runs.rows, tile.first, column_);
  }

  __device__ __forceinline__ void convolve(const Delta& delta, const TileRows& tile) {
    if (!is_convolved_) return;
    if (tile.run_starts <= 1) {
#pragma unroll
      for (float& value : values) value = window_.push(value);
      return;
    }
    // The values move through the array, whose indexes have to be constants.
#pragma unroll 1
    for (uint32_t i = 0; i < kDeltaTileRows; ++i) {
      if ((tile.run_starts >> i & 1) != 0)
        window_.load(delta.convolution, delta.runs.rows, tile.first + i, column_);
      const float result = window_.push(values[0]);
#pragma unroll
      for (uint32_t j = 0; j + 1 < kDeltaTileRows; ++j) values[j] = values[j + 1];
      values[kDeltaTileRows - 1] = result;
    }
  }

  float values[kDeltaTileRows] = {};

 private:
  uint32_t column_;
  bool is_convolved_;
  ConvolutionWindow window_;
};

template <uint32_t kDepth>
__device__ __forceinline__ void gather_keys(const Delta& delta, const TileRows& tile,
                                            PrepareShared<kDepth>& shared) {
#pragma unroll 1
  for (uint32_t element = threadIdx.x; element < kDepth; element += kPrepareThreads) {
    TileColumn k(delta, tile, delta.k, blockIdx.x, delta.key_size, element);
    TileColumn q(delta, tile, delta.q, blockIdx.x, delta.key_size, element);
    k.convolve(delta, tile);
    q.convolve(delta, tile);
#pragma unroll
    for (uint32_t i = 0; i < kDeltaTileRows; ++i) {
      shared.inputs[i][element] = k.values[i];
      shared.inputs[kDeltaTileRows + i][element] = q.values[i];
    }
  }
}

// Four lanes take a row. A key that is not finite becomes zeros, and its strength then carries the NaN.
template <uint32_t kDepth>
__device__ __forceinline__ void normalize_keys(const Delta& delta, PrepareShared<kDepth>& shared,
                                               TileKeys<kDepth>& out) {
  const uint32_t row = threadIdx.x / 4;
  const uint32_t first = threadIdx.x % 4 * 8;
  float values[kDepth / 4];
#pragma unroll
  for (uint32_t i = 0; i < kDepth / 4; i += 4) {
    const auto quad = load<float4>(&shared.inputs[row][first + i / 8 * 32 + i % 8]);
    values[i] = quad.x;
    values[i + 1] = quad.y;
    values[i + 2] = quad.z;
    values[i + 3] = quad.w;
  }
  const float gain = gain_of_lanes<4>(values, 1, delta.epsilon);
  const bool is_bad = row < kDeltaTileRows && !(gain > 0 && gain < INFINITY);
  if (row < kDeltaTileRows && first == 0) shared.has_bad_key[row] = is_bad;
  __syncthreads();
#pragma unroll
  for (uint32_t i = 0; i < kDepth / 4; i += 8) {
    SplitLeft eight =
        split_left({values[i] * gain, values[i + 1] * gain, values[i + 2] * gain, values[i + 3] * gain},
                   {values[i + 4] * gain, values[i + 5] * gain, values[i + 6] * gain, values[i + 7] * gain});
    if (is_bad) eight = {};
    const auto write = [&](TileKeys<kDepth>& keys) {
      *reinterpret_cast<uint4*>(&keys.halves[row][first + 4 * i]) = eight.high;
      *reinterpret_cast<uint4*>(&keys.halves[row][kDepth + first + 4 * i]) = eight.low;
    };
    write(shared.keys);
    write(out);
  }
}

// A warp multiplies all of K or of Q by eight keys.
template <uint32_t kDepth>
__device__ __forceinline__ void multiply_keys(PrepareShared<kDepth>& shared, uint32_t warp) {
  SplitSums sums;
#pragma unroll
  for (uint32_t depth = 0; depth < kDepth; depth += 16)
    sums.add(shared.keys.left(warp / 2 * kDeltaTileRows, depth),
             shared.keys.transposed_right(warp % 2 * 8, depth));
  const float4 total = sums.total();
  const float values[4] = {total.x, total.y, total.z, total.w};
#pragma unroll
  for (uint32_t i = 0; i < 4; ++i) {
    const uint32_t row = lane_index() / 4 + i / 2 * 8;
    const uint32_t column = warp % 2 * 8 + lane_index() % 4 * 2 + i % 2;
    shared.products[warp / 2][row][column] = column <= row ? values[i] : 0;
  }
}

// Writes the head's strips. Returns the rows in which this thread's values are not finite.
__device__ __forceinline__ uint32_t gather_values(const DeltaTiles& tiles, const TileRows& tile,
                                                  uint32_t head) {
  const Delta& delta = tiles.delta;
  TileStrip* strips = tiles.strips + (size_t{blockIdx.y} * delta.head_count + head) * tiles.strip_count;
  uint32_t bad_rows = 0;
#pragma unroll 1
  for (uint32_t element = threadIdx.x; element < tiles.strip_count * kStripColumns;
       element += kPrepareThreads) {
    TileColumn v(delta, tile, delta.v, head, delta.value_size, element);
    v.convolve(delta, tile);
    float peak = 0;
#pragma unroll
    for (uint32_t i = 0; i < kDeltaTileRows; ++i) {
      bad_rows |= is_finite_value(v.values[i]) ? 0 : 1U << i;
      peak = finite_peak(peak, v.values[i]);
    }
    strips[element / kStripColumns].peaks[element % kStripColumns] = peak;
#pragma unroll
    for (uint32_t t = 0; t < 4; ++t) {
      strips[element / kStripColumns].at(element % kStripColumns, t) = {
          v.values[2 * t], v.values[2 * t + 1], v.values[2 * t + 8], v.values[2 * t + 9]};
    }
  }
  return bad_rows;
}

// For one warp, of which two lanes take a column, each in half the rows. Let T be
// (1 + strengths * the part of K K' below the diagonal)^-1 * strengths. The mixer is the lower part of Q K'
// times T, decayed from each column to each row, and the solver is T, decayed from each column to the end of
// its piece. Decays are multiplied up, since a difference of summed logarithms loses its digits after a
// strong one.
__device__ __forceinline__ void solve_tile(const float (&products)[2][kDeltaTileRows][kDeltaTileRows],
                                           const HeadGates& gates, const TileRows& tile, TileFactors& out) {
  uint32_t starts = tile.piece_starts;
#pragma unroll
  for (const uint32_t rows : gates.bad_rows) starts |= rows;
  const uint32_t column = ptx::pinned_thread_index() % kDeltaTileRows;
  float solved[kDeltaTileRows];
  const uint32_t first_row = lane_index() / kDeltaTileRows * 8;
  float so_far = 1;  // From after the column's row until before the lane's next.
  float decay = 1;
  float tail = 1;  // From after the column's row until after its piece.
  uint32_t end = column + 1;
#pragma unroll
  for (uint32_t row = 0; row < kDeltaTileRows; ++row) {
    if (row == first_row) so_far = tail;
    const bool starts_piece = (starts >> row & 1) != 0;
    if (row <= column) decay = starts_piece ? gates.decays[row] : decay * gates.decays[row];
    if (row == end && !starts_piece) {
      ++end;
      tail *= gates.decays[row];
    }
    float sum = row == column ? 1 : 0;
#pragma unroll
    for (uint32_t earlier = 0; earlier < row; ++earlier)
      sum = fmaf(-products[0][row][earlier], solved[earlier], sum);
    solved[row] = row + 1 == end ? gates.strengths[row] * sum : 0;
  }
  const auto write = [&](uint32_t matrix, uint32_t row, float entry) {
    const SplitPair split(row >= column && row < end ? entry : 0, 0);
    uint16_t* halves = out.matrices.halves[matrix * kDeltaTileRows + row];
    halves[column] = static_cast<uint16_t>(split.high);
    halves[kDeltaTileRows + column] = static_cast<uint16_t>(split.low);
  };
#pragma unroll
  for (uint32_t i = 0; i < 8; ++i)
    write(0, first_row + i, tail * (first_row == 0 ? solved[i] : solved[8 + i]));
#pragma unroll 2
  for (uint32_t row = first_row; row < first_row + 8; ++row) {
    if (row > column) so_far *= gates.decays[row];
    float mixed = 0;
#pragma unroll
    for (uint32_t i = 0; i < kDeltaTileRows; ++i) mixed = fmaf(products[1][row][i], solved[i], mixed);
    write(1, row, so_far * mixed);
  }
  if (first_row != 0) return;
  out.decays[place_of_row(column)] = decay;
  out.piece_ends[column] = end;
  out.end_states[column] = tile.end_state;
}

// The grid is (heads of keys, tiles).
template <uint32_t kDepth>
__global__ void __launch_bounds__(kPrepareThreads, kDepth <= kUsualDepth ? 6 : 2)
    delta_prepare_kernel(const __grid_constant__ DeltaTiles tiles) {
  const Delta& delta = tiles.delta;
  auto& shared = *reinterpret_cast<PrepareShared<kDepth>*>(ptx::shared_memory());
  const uint32_t warp = ptx::warp_index();
  const TileRows tile(delta.runs);
  ptx::await_inputs();
  gather_keys(delta, tile, shared);
  __syncthreads();
  normalize_keys(delta, shared,
                 static_cast<TileKeys<kDepth>*>(tiles.keys)[size_t{blockIdx.y} * gridDim.x + blockIdx.x]);
  __syncthreads();
  multiply_keys(shared, warp);
#pragma unroll 1
  for (uint32_t head = blockIdx.x, turn = 0; head < delta.head_count; head += gridDim.x, ++turn) {
    HeadGates& gates = shared.gates[turn % 2];
    const size_t index = size_t{tile.first + threadIdx.x} * stride_of(delta.head_count) + head;
    const float a = threadIdx.x < tile.count ? delta.a[index] : 0;
    const float b = threadIdx.x < tile.count ? delta.b[index] : 0;
    uint32_t bad_rows = gather_values(tiles, tile, head);
    if (const uint32_t row = threadIdx.x; row < kDeltaTileRows) {
      const float decay = expf(log_decay_of(delta.rate[head], a + delta.bias[head]));
      const float strength = shared.has_bad_key[row] ? NAN : quick_sigmoid(b);
      gates.decays[row] = decay;
      gates.strengths[row] = strength;
      if (!is_finite_value(decay + strength)) bad_rows |= 1U << row;
    }
    bad_rows = union_of_lanes(bad_rows);
    if (lane_index() == 0) gates.bad_rows[warp] = bad_rows;
    __syncthreads();
    if (warp == (blockIdx.y + turn) % kPrepareWarps)
      solve_tile(shared.products, gates, tile, tiles.factors[size_t{blockIdx.y} * delta.head_count + head]);
  }
}

}  // namespace

template <uint32_t kDepth>
void prepare_delta_tiles(Queue& queue, const DeltaTiles& tiles) {
  launch(queue, delta_prepare_kernel<kDepth>,
         dim3(tiles.delta.key_head_count, parts(tiles.delta.runs.row_count, kDeltaTileRows)), kPrepareWarps,
         sizeof(PrepareShared<kDepth>), tiles);
}

template void prepare_delta_tiles<kUsualDepth>(Queue&, const DeltaTiles&);
template void prepare_delta_tiles<kMaxStateDepth>(Queue&, const DeltaTiles&);

}  // namespace aprhost::cuda

// gated_delta, one row after another, with the convolution before it and the norm and the gate after it.
// A block keeps 128 columns of one head's state in registers: each warp has some of their depths, and each
// lane four columns. With S decayed, a row's result is q S + (q . k) change, so one pass over the state gives
// both products.
#include "plugins/backends/cuda/kernels/recurrence/recurrence.cuh"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kDeltaRowsWarps = 8;
constexpr uint32_t kStateColumns = kDeltaNormSize;
constexpr uint32_t kLaneColumns = kStateColumns / kLanes;

struct DeltaRowsArguments {
  Delta delta;
  uint32_t* arrivals;
};

template <uint32_t kDepth>
struct alignas(16) DeltaRowsShared {
  // Of even and of odd rows: q, k, v, and then the extras, which are the gate, the logarithm of the decay,
  // and b.
  float inputs[2][2 * kDepth + 2 * kStateColumns + 4];
  float recalled[kDeltaRowsWarps][kStateColumns];         // Each warp's share of k S.
  float answers[kDeltaRowsWarps][kStateColumns];          // And of q S.
  ConvolutionWindow windows[2 * kDepth + kStateColumns];  // Each for the thread of its input alone.
  float norm_scale[kStateColumns];
  float2 rate_and_bias;
  float changes[kStateColumns];
  float results[kStateColumns];
  alignas(16) float products[4];  // q . q, k . k and q . k.
  bool is_last_to_arrive;
};

// One of the values in `inputs`, which a thread fetches for each row.
struct DeltaInput {
  static constexpr uint32_t kPadding = 0xFFFFFFFF;

  uint32_t column = kPadding;
  float value = 0;
};

// Usual heads have 128 x 128 values. All others are padded to the largest.
template <bool kIsUsual>
class DeltaRows {
 public:
  static constexpr uint32_t kDepth = kIsUsual ? kUsualDepth : kMaxStateDepth;
  static constexpr uint32_t kWarps = kDeltaRowsWarps;
  using Shared = DeltaRowsShared<kDepth>;

  __device__ __forceinline__ explicit DeltaRows(const Delta& delta) : delta_(delta) {}

  __device__ __forceinline__ void run(uint32_t* arrivals) {
    const Runs& runs = delta_.runs;
    const uint32_t first = runs.count == runs.row_count ? blockIdx.x : runs.first_rows[blockIdx.x];
    const uint32_t end = first + runs.rows[first].run_rows;
    if (const uint32_t slot = runs.rows[first].start_state; slot != APRH_NO_STATE)
      each_of_state(slot, [](float& held, const float& stored) { held = stored; });
    locate_inputs();
    if (has_convolution()) load_windows(first);
    if (threadIdx.x == kStateColumns) shared().rate_and_bias = {delta_.rate[head_], delta_.bias[head_]};
    if (delta_.gate != nullptr && has_column())
      shared().norm_scale[threadIdx.x] = delta_.norm_scale[threadIdx.x];
    // The windows of q and k belong to several blocks. The last that has read them saves them.
    const uint32_t sharers = delta_.head_count / delta_.key_head_count * gridDim.z;
    const bool shares_windows = has_convolution() && sharers != 1;
    if (shares_windows) __syncthreads();
    if (threadIdx.x == 0) {
      // This may come before the wait, since no other kernel has the count.
      uint32_t* count = arrivals + size_t{blockIdx.x} * delta_.key_head_count + key_head_;
      shared().is_last_to_arrive = !shares_windows || ptx::arrives_last(count, sharers);
    }
    ptx::await_earlier_kernels();
    fetch(first);

    for (uint32_t row = first; row < end; ++row) {
      const uint32_t end_state = end_state_;
      float* inputs = shared().inputs[row % 2];
      publish_inputs(inputs);
      if (row + 1 < end) fetch(row + 1);
      __syncthreads();
      if (warp_ == kWarps - 1) multiply_keys(inputs);
      multiply_state(inputs);
      if (end_state != APRH_NO_STATE && has_convolution()) save_windows(end_state);
      __syncthreads();
      const float decay = expf(inputs[kInputCount + kStateColumns]);
      if (threadIdx.x < kStateColumns) find_change(inputs, decay);
      __syncthreads();
      if (threadIdx.x < kStateColumns) write_result(row, inputs[kInputCount + threadIdx.x]);
      update_state(inputs + kDepth, decay);
      if (end_state != APRH_NO_STATE)
        each_of_state(end_state, [](const float& held, float& stored) { stored = held; });
    }
  }

 private:
  static constexpr uint32_t kThreads = kWarps * kLanes;
  static constexpr uint32_t kWarpDepth = kDepth / kWarps;
  static constexpr uint32_t kInputCount = 2 * kDepth + kStateColumns;
  static constexpr uint32_t kThreadInputs = parts(kInputCount, kThreads);

  __device__ __forceinline__ static Shared& shared() {
    return *reinterpret_cast<Shared*>(ptx::shared_memory());
  }
  __device__ __forceinline__ uint32_t key_size() const { return kIsUsual ? kDepth : delta_.key_size; }
  __device__ __forceinline__ uint32_t value_size() const {
    return kIsUsual ? kStateColumns : delta_.value_size;
  }
  __device__ __forceinline__ bool has_convolution() const { return delta_.convolution.weights != nullptr; }
  // Whether this thread finishes a column of the result.
  __device__ __forceinline__ bool has_column() const {
    return threadIdx.x < kStateColumns && first_column_ + threadIdx.x < value_size();
  }

  template <class Move>
  __device__ __forceinline__ void each_of_state(uint32_t slot, Move move) {
    const uint32_t first = warp_ * kWarpDepth;
    const uint32_t column = first_column_ + lane_index();
    float* stored = state_of(delta_, slot, head_) + size_t{first} * value_size() + column;
#pragma unroll
    for (uint32_t i = 0; i < kWarpDepth; ++i, stored += value_size()) {
#pragma unroll
      for (uint32_t j = 0; j < kLaneColumns; ++j) {
        if (kIsUsual || (first + i < key_size() && column + j * kLanes < value_size()))
          move(state_[i][j], stored[j * kLanes]);
      }
    }
  }

  // Of the thread's nth input.
  __device__ __forceinline__ const Columns& source_of(uint32_t n) const {
    const uint32_t index = warp_ * kLanes + n * kThreads;
    return index >= 2 * kDepth ? delta_.v : index < kDepth ? delta_.q : delta_.k;
  }

  __device__ __forceinline__ void locate_inputs() {
#pragma unroll
    for (uint32_t n = 0; n < kThreadInputs; ++n) {
      const uint32_t index = threadIdx.x + n * kThreads;
      const bool is_value = index >= 2 * kDepth;
      const uint32_t element = is_value ? first_column_ + index - 2 * kDepth : index % kDepth;
      const uint32_t size = is_value ? value_size() : key_size();
      if (index < kInputCount && element < size)
        inputs_[n].column = source_of(n).offset + (is_value ? head_ : key_head_) * size + element;
    }
  }

  // Padding reads the first column, so that no branch keeps the loads apart.
  __device__ __forceinline__ void load_windows(uint32_t row) const {
    ConvolutionWindow windows[kThreadInputs];
#pragma unroll
    for (uint32_t n = 0; n < kThreadInputs; ++n) {
      const uint32_t column = inputs_[n].column != DeltaInput::kPadding ? inputs_[n].column : 0;
      windows[n].load(delta_.convolution, delta_.runs.rows, row, column);
    }
#pragma unroll
    for (uint32_t n = 0; n < kThreadInputs; ++n) {
      if (const uint32_t index = threadIdx.x + n * kThreads; index < kInputCount)
        shared().windows[index] = windows[n];
    }
  }

  __device__ __forceinline__ void fetch(uint32_t row) {
#pragma unroll
    for (uint32_t n = 0; n < kThreadInputs; ++n) {
      if (const Columns& from = source_of(n); inputs_[n].column != DeltaInput::kPadding)
        inputs_[n].value = from.values[size_t{row} * from.stride + inputs_[n].column];
    }
    if (delta_.gate != nullptr && has_column())
      extra_ = delta_.gate[result_index(delta_, row, head_, threadIdx.x)];
    if (const uint32_t i = threadIdx.x - kStateColumns; i < 2)
      extra_ = (i == 0 ? delta_.a : delta_.b)[size_t{row} * stride_of(delta_.head_count) + head_];
    end_state_ = delta_.runs.rows[row].end_state;
  }

  __device__ __forceinline__ void publish_inputs(float* inputs) {
    if (threadIdx.x == kStateColumns)
      extra_ = log_decay_of(shared().rate_and_bias.x, extra_ + shared().rate_and_bias.y);
    if (threadIdx.x < kStateColumns + 2) inputs[kInputCount + threadIdx.x] = extra_;
#pragma unroll
    for (uint32_t n = 0; n < kThreadInputs; ++n) {
      DeltaInput& input = inputs_[n];
      if (const uint32_t index = threadIdx.x + n * kThreads; index < kInputCount)
        inputs[index] = has_convolution() && input.column != DeltaInput::kPadding
                            ? shared().windows[index].push(input.value)
                            : input.value;
    }
  }

  __device__ __forceinline__ void save_windows(uint32_t slot) const {
#pragma unroll
    for (uint32_t n = 0; n < kThreadInputs; ++n) {
      const bool is_mine = threadIdx.x + n * kThreads >= 2 * kDepth || shared().is_last_to_arrive;
      if (is_mine && inputs_[n].column != DeltaInput::kPadding)
        shared().windows[threadIdx.x + n * kThreads].save(delta_.convolution, slot, inputs_[n].column);
    }
  }

  // For one warp, of which eight lanes take each product.
  __device__ __forceinline__ void multiply_keys(const float* inputs) const {
    const uint32_t which = lane_index() / 8;
    const float* first = inputs + lane_index() % 8 * 4;
    float sum = 0;
#pragma unroll 2
    for (uint32_t i = 0; i < kDepth; i += 32) {
      const auto a = load<float4>(first + (which == 1 ? kDepth : 0) + i);
      const auto b = load<float4>(first + (which == 0 ? 0 : kDepth) + i);
      sum += fmaf(a.x, b.x, a.y * b.y) + fmaf(a.z, b.z, a.w * b.w);
    }
    sum = sum_of_lanes<8>(sum);
    if (lane_index() % 8 == 0) shared().products[which] = sum;
  }

  struct KeyGains {
    float q;
    float k;
    float overlap;  // q . k, after their gains.
  };

  // For whole warps.
  __device__ __forceinline__ KeyGains find_gains(const float* inputs) const {
    const auto products = load<float4>(shared().products);
    KeyGains gains = {rsqrtf(products.x + delta_.epsilon), rsqrtf(products.y + delta_.epsilon), 0};
    if (products.x + products.y != INFINITY) return {gains.q, gains.k, products.z * gains.q * gains.k};
    gains.q = gain_of(inputs, kDepth, 1, delta_.epsilon);
    gains.k = gain_of(inputs + kDepth, kDepth, 1, delta_.epsilon);
#pragma unroll 1
    for (uint32_t i = lane_index(); i < kDepth; i += kLanes)
      gains.overlap = fmaf(inputs[i] * gains.q, inputs[kDepth + i] * gains.k, gains.overlap);
    return {gains.q, gains.k, sum_of_lanes<kLanes>(gains.overlap)};
  }

  // Calls body(i, value) for the warp's depths of a vector.
  template <class Body>
  __device__ __forceinline__ void each_depth(const float* vector, Body body) const {
#pragma unroll
    for (uint32_t i = 0; i < kWarpDepth; i += 4) {
      const auto quad = load<float4>(vector + warp_ * kWarpDepth + i);
      body(i, quad.x);
      body(i + 1, quad.y);
      body(i + 2, quad.z);
      body(i + 3, quad.w);
    }
  }

  __device__ __forceinline__ void multiply_state(const float* inputs) const {
#pragma unroll
    for (uint32_t is_key = 0; is_key < 2; ++is_key) {
      float sums[kLaneColumns] = {};
      each_depth(inputs + is_key * kDepth, [&](uint32_t i, float value) {
#pragma unroll
        for (uint32_t j = 0; j < kLaneColumns; ++j) sums[j] = fmaf(value, state_[i][j], sums[j]);
      });
      float* shares = is_key != 0 ? shared().recalled[warp_] : shared().answers[warp_];
#pragma unroll
      for (uint32_t j = 0; j < kLaneColumns; ++j) shares[j * kLanes + lane_index()] = sums[j];
    }
  }

  __device__ __forceinline__ void find_change(const float* inputs, float decay) const {
    float recalled = 0;
    float answer = 0;
#pragma unroll
    for (uint32_t warp = 0; warp < kWarps; ++warp) {
      recalled += shared().recalled[warp][threadIdx.x];
      answer += shared().answers[warp][threadIdx.x];
    }
    const float value = inputs[2 * kDepth + threadIdx.x];
    const float strength = quick_sigmoid(inputs[kInputCount + kStateColumns + 1]);
    const KeyGains gains = find_gains(inputs);
    const float change = (value - recalled * gains.k * decay) * strength;
    shared().changes[threadIdx.x] = change * gains.k;
    shared().results[threadIdx.x] = fmaf(gains.overlap, change, answer * gains.q * decay) * delta_.scale;
  }

  __device__ __forceinline__ void write_result(uint32_t row, float gate) const {
    float result = shared().results[threadIdx.x];
    if (delta_.gate != nullptr) {
      float all[kLaneColumns];
#pragma unroll
      for (uint32_t j = 0; j < kLaneColumns; ++j) all[j] = shared().results[j * kLanes + lane_index()];
      result = result * gain_of_lanes<kLanes>(all, delta_.norm_weight, delta_.norm_epsilon) *
               shared().norm_scale[threadIdx.x] * gate;
    }
    if (has_column()) delta_.out[result_index(delta_, row, head_, first_column_ + threadIdx.x)] = result;
  }

  __device__ __forceinline__ void update_state(const float* key, float decay) {
    float changes[kLaneColumns];
#pragma unroll
    for (uint32_t j = 0; j < kLaneColumns; ++j) changes[j] = shared().changes[j * kLanes + lane_index()];
    each_depth(key, [&](uint32_t i, float value) {
#pragma unroll
      for (uint32_t j = 0; j < kLaneColumns; ++j)
        state_[i][j] = fmaf(value, changes[j], state_[i][j] * decay);
    });
  }

  const Delta& delta_;
  const uint32_t head_ = blockIdx.y;
  const uint32_t key_head_ = head_ % delta_.key_head_count;
  const uint32_t first_column_ = kIsUsual ? 0 : blockIdx.z * kStateColumns;
  const uint32_t warp_ = ptx::warp_index();
  float state_[kWarpDepth][kLaneColumns] = {};
  // These are fetched a row ahead.
  DeltaInput inputs_[kThreadInputs];
  float extra_ = 0;
  uint32_t end_state_ = APRH_NO_STATE;
};

// A bound that allows for one more warp than there is leaves enough registers for a product's block beside
// this one. Only Hopper's code gets by with so few.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
[[maybe_unused]] constexpr uint32_t kSpareWarps = 1;
#else
[[maybe_unused]] constexpr uint32_t kSpareWarps = 0;
#endif

// The grid is (runs, heads, columns).
template <bool kIsUsual>
__global__ void __launch_bounds__((kDeltaRowsWarps + (kIsUsual ? kSpareWarps : 0)) * kLanes, kIsUsual ? 2 : 1)
    delta_rows_kernel(const __grid_constant__ DeltaRowsArguments arguments) {
  ptx::admit_next_kernel();
  DeltaRows<kIsUsual>(arguments.delta).run(arguments.arrivals);
}

template <bool kIsUsual>
void launch_delta_rows(Queue& queue, const Delta& delta, uint32_t* arrivals) {
  launch(queue, delta_rows_kernel<kIsUsual>,
         dim3(delta.runs.count, delta.head_count, parts(delta.value_size, kStateColumns)), kDeltaRowsWarps,
         sizeof(typename DeltaRows<kIsUsual>::Shared), {delta, arrivals});
}

}  // namespace

void load_delta_rows() { prefer_shared_memory(delta_rows_kernel<true>); }

void delta_by_rows(Queue& queue, const Delta& delta, uint32_t* arrivals) {
  const bool is_usual = delta.key_size == kUsualDepth && delta.value_size == kStateColumns;
  (is_usual ? launch_delta_rows<true> : launch_delta_rows<false>)(queue, delta, arrivals);
}

}  // namespace aprhost::cuda

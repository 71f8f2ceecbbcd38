// The ops with a state.
#include <optional>

#include "plugins/backends/vulkan/operation.hpp"

namespace aprhost::vulkan {
namespace {

constexpr uint32_t kMostStateDepth = 256;  // Of a column.
constexpr uint32_t kStateThreads = 128;    // Of a workgroup.
// Up to here, going row by row is done sooner than the three dispatches of the WY form.
constexpr uint32_t kLongestUntiledRun = 16;
// As in delta.glsl.
constexpr uint32_t kDeltaTileRows = 16;
constexpr uint32_t kFactorFloats = (2 * kDeltaTileRows + 4) * kDeltaTileRows;
// The WY form has these limits, and otherwise prompts go row by row.
constexpr uint32_t kMostTiledKeySize = 128;
constexpr uint32_t kScanSharedBytes = 28 << 10;

// The rows of one dispatch, as in state.glsl.
struct StateWindow {
  uint32_t rows_at, first_row, row_count, runs_at, bank_slots, spare_before, spare_after;
};
struct ConvolveArguments {
  StateWindow window;
  uint32_t width, stride, activation, group_rows, computes, saves_in_place;
};
struct GatesArguments {
  uint32_t head_count, heads_stride, factor_count, value_size, stride, gates_stride;
};
struct DeltaArguments {
  StateWindow window;
  uint32_t head_count, key_head_count, key_stride, value_stride, stride, gates_stride, k_offset, v_offset;
  float scale, epsilon, norm_epsilon;
};

// Calls body(window) for the rows of each dispatch. The window's bank_slots is left to it.
template <class Body>
void each_state_window(const Pass& pass, uint32_t first_spare, uint64_t row_bytes, uint64_t row_flops,
                       Body body) {
  uint32_t index = 0;
  pass.each_window(row_bytes, row_flops, 1, [&](uint32_t first, uint32_t count) {
    body(StateWindow{pass.row_at(first), first, count, pass.rows.runs_at, 0,
                     first_spare + index % kSpareStates, first_spare + (index + 1) % kSpareStates});
    ++index;
  });
}

Region rows_in(const Value& value, const StateWindow& window) {
  return value.rows(window.first_row, window.row_count);
}

class Convolver {
 public:
  Convolver(const sdk::Node& node, bool has_silu, Workshop& workshop)
      : node_(node),
        cache_(workshop.cache),
        activation_(has_silu ? backends::Activation::kSilu : backends::Activation::kNone) {
    const sdk::Tensor& weight = workshop.graph.weight(node, 0);
    taps_ = weight.row_values();
    require_size(node, "number of taps", taps_, kMostStateDepth);
    pipeline_ = workshop.pipelines.request(Shader::kConvolve, {cache_.bank_count(), taps_ - 1});
    weights_ = workshop.weights.vectors(&weight, nullptr);
  }

  uint64_t row_flops() const { return uint64_t{2} * taps_ * node_.width; }

  void compute(const Pass& pass, const StateWindow& window, const Value& x, const Value& y) const {
    dispatch(pass, window, x, y, true);
  }

  // Some time after `compute`: the states that replace those that it has read.
  void finish(const Pass& pass, const StateWindow& window, const Value& x) const {
    if (!is_one_step(pass)) dispatch(pass, window, x, x, false);
  }

 private:
  // Then only the invocation that saves a state has read it.
  static bool is_one_step(const Pass& pass) { return pass.rows.run_count == pass.rows.count; }

  // `y` counts as written even if it only stands in, since the validation layer cannot tell.
  void dispatch(const Pass& pass, StateWindow window, const Value& x, const Value& y, bool computes) const {
    const Cache::Layer& layer = cache_.layer(node_);
    window.bank_slots = layer.bank_places;
    std::vector<Binding> bindings = {
        {0, rows_in(x, window)}, {1, rows_in(y, window), kWritten}, {2, weights_}, {3, pass.batch}};
    cache_.bind(layer, kWritten, bindings);
    const uint32_t group_rows = pass.rows.longest_run <= kLongestUntiledRun ? 1 : computes ? 8 : 32;
    pass.commands.dispatch(
        pipeline_, bindings,
        ConvolveArguments{window, node_.width, x.stride, static_cast<uint32_t>(activation_), group_rows,
                          computes, !computes || is_one_step(pass)},
        {divide_up(node_.width, kStateThreads), divide_up(window.row_count, group_rows), 1});
  }

  const sdk::Node& node_;
  const Cache& cache_;
  backends::Activation activation_;
  uint32_t taps_;
  const Pipeline* pipeline_;
  Region weights_;
};

class DeltaOperation {
 public:
  DeltaOperation(const Stage& stage, Workshop& workshop)
      : stage_(stage),
        node_(*stage.node),
        cache_(workshop.cache),
        first_spare_(workshop.limits.state_count),
        heads_(workshop.graph.input_width(node_, 3)),
        key_heads_(workshop.graph.input_width(node_, 1) / node_.head_size),
        value_size_(node_.width / heads_),
        norm_(stage.head_norms[0]) {
    require_size(node_, "head size", node_.head_size, kMostStateDepth);
    const sdk::Graph& graph = workshop.graph;
    const uint32_t rows = workshop.limits.max_rows;
    rates_ = workshop.weights.vectors(&graph.weight(node_, 0), &graph.weight(node_, 1));
    norm_scale_ = norm_ != nullptr ? workshop.weights.vectors(&graph.weight(*norm_, 0), nullptr) : rates_;
    gates_ =
        workshop.scratch(Workshop::Scratch::kGates, rows, 2 * heads_ + (norm_ != nullptr ? node_.width : 0));
    if (stage.convolution != nullptr) {
      convolver_.emplace(*stage.convolution, true, workshop);
      mixed_ = workshop.scratch(Workshop::Scratch::kConvolved, rows, stage.convolution->width);
    }
    make_gates_ = workshop.pipelines.request(Shader::kGates);
    const VkPhysicalDeviceLimits& limits = workshop.adapter.properties.limits;
    const uint32_t threads =
        std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]) >= 256 ? 256 : 128;
    const auto slice_quads = static_cast<uint32_t>(divide_up(node_.head_size, 4 * threads / 32));
    by_rows_ = workshop.pipelines.request(Shader::kDelta, {cache_.bank_count(), node_.head_size, value_size_,
                                                           threads, slice_quads, norm_ != nullptr});
    if (!workshop.limits.reproducible && rows > kLongestUntiledRun && node_.head_size <= kMostTiledKeySize &&
        limits.maxComputeSharedMemorySize >= kScanSharedBytes) {
      request_tiles(workshop);
    }
  }

  void operator()(const Pass& pass) const {
    const bool is_tiled = scan_ != nullptr && pass.rows.longest_run > kLongestUntiledRun;
    uint64_t row_bytes = std::max(gates_.row_bytes(), value(pass, 2).row_bytes());
    row_bytes = std::max(row_bytes, value(pass, 0).row_bytes());
    // The last tile of a window may be mostly empty.
    if (is_tiled) row_bytes = std::max(row_bytes, 2 * tile_bytes_ / kDeltaTileRows);
    const uint64_t row_flops = uint64_t{8} * node_.head_size * node_.width;
    each_state_window(pass, first_spare_, row_bytes, row_flops, [&](StateWindow window) {
      window.bank_slots = cache_.layer(node_).bank_places;
      if (convolver_) convolver_->compute(pass, window, value(pass, 0), mixed_);
      dispatch_gates(pass, window, !is_tiled && norm_ != nullptr);
      if (is_tiled) {
        dispatch_tiles(pass, window);
      } else {
        dispatch_rows(pass, window);
      }
      if (convolver_) convolver_->finish(pass, window, value(pass, 0));
    });
  }

 private:
  void request_tiles(Workshop& workshop) {
    const uint32_t key_floats = key_heads_ * 2 * kDeltaTileRows * round_up(node_.head_size, 32);
    tile_bytes_ =
        sizeof(float) * std::max<uint64_t>(stride_of(key_floats), stride_of(heads_ * kFactorFloats));
    if (tile_bytes_ > workshop.adapter.range_bytes) return;
    // Each window starts at the first tile.
    const uint32_t tiles = divide_up(workshop.limits.max_rows, kDeltaTileRows);
    keys_ = workshop.scratch(Workshop::Scratch::kKeys, tiles, key_floats);
    factors_ = workshop.scratch(Workshop::Scratch::kFactors, tiles, heads_ * kFactorFloats);
    const std::vector<uint32_t> sizes = {cache_.bank_count(), node_.head_size, value_size_};
    prepare_ = workshop.pipelines.request(Shader::kDeltaPrepare, sizes);
    scan_ = workshop.pipelines.request(Shader::kDeltaScan, sizes);
    if (norm_ != nullptr) normalize_ = workshop.pipelines.request(Shader::kDeltaNorm, sizes);
  }

  const Value& value(const Pass& pass, size_t input) const { return pass.values[stage_.inputs[input]]; }
  const Value& result(const Pass& pass) const { return pass.values[stage_.outputs[0]]; }
  // Binds q, k or v to its own index.
  Binding source(const Pass& pass, const StateWindow& window, uint32_t input) const {
    return {input, rows_in(convolver_ ? mixed_ : value(pass, input), window)};
  }

  DeltaArguments arguments(const Pass& pass, const StateWindow& window) const {
    const uint32_t key_width = convolver_ ? key_heads_ * node_.head_size : 0;
    return {.window = window,
            .head_count = heads_,
            .key_head_count = key_heads_,
            .key_stride = value(pass, 0).stride,
            .value_stride = value(pass, 2).stride,
            .stride = result(pass).stride,
            .gates_stride = gates_.stride,
            .k_offset = key_width,
            .v_offset = 2 * key_width,
            .scale = node_.scale,
            .epsilon = node_.epsilon,
            .norm_epsilon = norm_ != nullptr ? norm_->epsilon : 0};
  }

  void dispatch_gates(const Pass& pass, const StateWindow& window, bool with_factors) const {
    const uint32_t factor_count = with_factors ? node_.width : 0;
    pass.commands.dispatch(make_gates_,
                           {{0, rows_in(value(pass, 3), window)},
                            {1, rows_in(value(pass, 4), window)},
                            {2, rates_},
                            {3, with_factors ? rows_in(value(pass, 5), window) : rates_},
                            {4, norm_scale_},
                            {5, rows_in(gates_, window), kWritten}},
                           GatesArguments{heads_, value(pass, 3).stride, factor_count, value_size_,
                                          result(pass).stride, gates_.stride},
                           {divide_up(std::max(heads_, factor_count), kStateThreads), window.row_count, 1});
  }

  void dispatch_rows(const Pass& pass, const StateWindow& window) const {
    std::vector<Binding> bindings = {source(pass, window, 0),
                                     source(pass, window, 1),
                                     source(pass, window, 2),
                                     {3, pass.batch},
                                     {4, rows_in(result(pass), window), kWritten},
                                     {5, rows_in(gates_, window)}};
    cache_.bind(cache_.layer(node_), kWritten, bindings);
    pass.commands.dispatch(by_rows_, bindings, arguments(pass, window),
                           {pass.rows.run_count, heads_, divide_up(value_size_, 128)});
  }

  void dispatch_tiles(const Pass& pass, const StateWindow& window) const {
    const uint32_t tiles = divide_up(window.row_count, kDeltaTileRows);
    const Region keys = keys_.rows(0, tiles);
    const Region factors = factors_.rows(0, tiles);
    const Binding y = {4, rows_in(result(pass), window), kWritten};
    pass.commands.dispatch(prepare_,
                           {source(pass, window, 0),
                            source(pass, window, 1),
                            {2, keys, kWritten},
                            {3, pass.batch},
                            {4, factors, kWritten},
                            {5, rows_in(gates_, window)}},
                           arguments(pass, window), {key_heads_, tiles, 1});
    std::vector<Binding> bindings = {{0, keys}, {1, factors}, source(pass, window, 2), {3, pass.batch}, y};
    cache_.bind(cache_.layer(node_), kWritten, bindings);
    pass.commands.dispatch(scan_, bindings, arguments(pass, window),
                           {divide_up(value_size_, 16), heads_, pass.rows.run_count});
    if (norm_ == nullptr) return;
    pass.commands.dispatch(normalize_, {{0, rows_in(value(pass, 5), window)}, {1, norm_scale_}, y},
                           arguments(pass, window), {divide_up(heads_, 8), window.row_count, 1});
  }

  const Stage& stage_;
  const sdk::Node& node_;
  const Cache& cache_;
  uint32_t first_spare_;
  uint32_t heads_;
  uint32_t key_heads_;
  uint32_t value_size_;
  const sdk::Node* norm_;
  std::optional<Convolver> convolver_;
  Region rates_;  // And the biases.
  Region norm_scale_;
  Value mixed_;  // The convolution's result.
  Value gates_;
  Value keys_;  // These have a row for each tile.
  Value factors_;
  uint64_t tile_bytes_ = 0;  // Of the larger.
  const Pipeline* make_gates_ = nullptr;
  const Pipeline* by_rows_ = nullptr;
  const Pipeline* prepare_ = nullptr;  // These three only for the WY form.
  const Pipeline* scan_ = nullptr;
  const Pipeline* normalize_ = nullptr;
};

}  // namespace

Operation make_convolve(const Stage& stage, Workshop& workshop) {
  return [&stage, convolver = Convolver(*stage.node, stage.has_silu, workshop),
          first_spare = workshop.limits.state_count](const Pass& pass) {
    const Value& x = pass.values[stage.inputs[0]];
    each_state_window(pass, first_spare, x.row_bytes(), convolver.row_flops(),
                      [&](const StateWindow& window) {
                        convolver.compute(pass, window, x, pass.values[stage.outputs[0]]);
                        convolver.finish(pass, window, x);
                      });
  };
}

Operation make_delta(const Stage& stage, Workshop& workshop) { return DeltaOperation(stage, workshop); }

}  // namespace aprhost::vulkan

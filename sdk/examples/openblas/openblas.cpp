// A backend: OpenBLAS makes the matrix products, and the SDK's interpreter does all the rest.
#include <cblas.h>

#include <algorithm>

#include "aprhost/sdk/cost.hpp"
#include "aprhost/sdk/interpreter.hpp"
#include "aprhost/sdk/plugin.hpp"
#include "aprhost/sdk/threads.hpp"

namespace {

namespace sdk = aprhost::sdk;

unsigned threads_for(const aprh_limits& limits) {
  return limits.thread_count != 0 ? limits.thread_count : sdk::available_threads();
}

class BlasProgram : public sdk::Interpreter {
 public:
  BlasProgram(sdk::Graph graph, const aprh_limits& limits)
      : Interpreter(std::move(graph), limits), thread_count_(threads_for(limits)) {}

 private:
  // x: [rows, inputs], weight: [outputs, inputs] -> y: [rows, outputs]
  void multiply(const sdk::Tensor& weight, std::span<const float> x, std::span<float> y) override {
    // Results must not depend on the thread count, so the panels do not, and each is one thread's work.
    constexpr int kPanelRows = 128;
    const int inputs = weight.row_values();
    const int outputs = weight.row_count();
    sdk::parallel_for((outputs + kPanelRows - 1) / kPanelRows, thread_count_, [&](uint64_t index) {
      const int first = index * kPanelRows;
      const int count = std::min(kPanelRows, outputs - first);
      std::vector<float> panel(size_t{1} * count * inputs);
      weight.decode(first, panel);
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, x.size() / inputs, count, inputs, 1, x.data(),
                  inputs, panel.data(), inputs, 0, y.data() + first, outputs);
    });
  }

  unsigned thread_count_;
};

class Blas {
 public:
  explicit Blas(std::string_view device) {
    if (!device.empty()) sdk::fail(sdk::Status::kBackendUnavailable, "there is no device '", device, "'");
    openblas_set_num_threads(1);
  }

  std::string description() const { return sdk::concat("OpenBLAS for ", openblas_get_corename()); }

  std::unique_ptr<sdk::Program> compile(sdk::Graph graph, const aprh_limits& limits) const {
    // OpenBLAS picks its kernel by the number of rows, so a row's last bits depend on the batch.
    if (limits.reproducible != 0) return std::make_unique<sdk::Interpreter>(std::move(graph), limits);
    return std::make_unique<BlasProgram>(std::move(graph), limits);
  }

  // The host sizes the cache by this.
  aprh_cost cost(const sdk::Graph& graph, const aprh_limits& limits) const {
    constexpr uint64_t kThreadBytes = 64 << 20;  // For a panel, and the buffer that OpenBLAS packs it into.
    aprh_cost cost = sdk::interpreter_cost(graph, limits);
    cost.working_bytes += kThreadBytes * threads_for(limits);
    return cost;
  }
};

}  // namespace

APRH_PLUGIN(APRH_BACKEND_ID, sdk::backend_api<Blas>(), APRH_COST_ID, sdk::cost_api<Blas>())

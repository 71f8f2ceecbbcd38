// The interpreter with one fault, which the device's name chooses. With "-fused" after the name it hands out
// only the residual stream, and with "-mute" nothing. "replay" and "top" go wrong only when nobody observes.
#include <algorithm>

#include "aprhost/sdk/interpreter.hpp"
#include "aprhost/sdk/plugin.hpp"

namespace aprhost {
namespace {

class Faulty : public sdk::Interpreter {
 public:
  Faulty(const sdk::Graph& graph, const aprh_limits& limits, std::string fault)
      : Interpreter(graph, limits), nodes_(graph.nodes), fault_(std::move(fault)) {}

  void step(const aprh_batch& batch, const aprh_output& output) override {
    host_sink_ = output.values;
    aprh_value_sink sink = {this, [](void* context, uint32_t node, const float* values, uint64_t stride) {
                              const auto& self = *static_cast<Faulty*>(context);
                              if (self.fault_.ends_with("-fused") && self.nodes_[node].op != sdk::Op::kAdd)
                                return;
                              self.host_sink_->append(self.host_sink_->context, node, values, stride);
                            }};
    aprh_output filtered = output;
    filtered.values = output.values == nullptr || fault_.ends_with("-mute") ? nullptr : &sink;
    aprh_batch fed = batch;
    // As if a recorded graph kept the token that it was recorded with.
    if (fault_ == "replay" && output.values == nullptr && batch.row_count == 1) {
      if (recorded_token_ < 0) recorded_token_ = batch.tokens[0];
      fed.tokens = &recorded_token_;
    }
    Interpreter::step(fed, filtered);
    if (fault_ == "top" && output.top_count != 0) output.top[0].token ^= 1;
  }

 private:
  // As if the kernel for generation forgot a last, partial tile.
  void multiply(const sdk::Tensor& weight, std::span<const float> x, std::span<float> y) override {
    Interpreter::multiply(weight, x, y);
    if (fault_.starts_with("matmul") && x.size() == weight.row_values()) std::ranges::fill(y.last(8), 0.0F);
  }

  std::vector<sdk::Node> nodes_;
  std::string fault_;
  const aprh_value_sink* host_sink_ = nullptr;
  int32_t recorded_token_ = -1;
};

class Backend {
 public:
  explicit Backend(std::string_view device) : fault_(device) {}

  static std::vector<sdk::Device> devices() {
    return {{}, {.kind = APRH_DEVICE_SOFTWARE, .name = "software"}};
  }

  std::string description() const { return fault_; }

  std::unique_ptr<sdk::Program> compile(sdk::Graph graph, const aprh_limits& limits) const {
    for (sdk::Node& node : graph.nodes) {
      if (!fault_.starts_with(sdk::op_name(node.op))) continue;
      if (node.op == sdk::Op::kSilu) node.op = sdk::Op::kGeluTanh;
      if (node.op == sdk::Op::kRope) node.gain = 0.9F;
      if (node.op == sdk::Op::kAttention && node.name.starts_with("blk.1.")) node.scale *= 2;
    }
    return std::make_unique<Faulty>(graph, limits, fault_);
  }

 private:
  std::string fault_;
};

}  // namespace
}  // namespace aprhost

APRH_PLUGIN(APRH_BACKEND_ID, aprhost::sdk::backend_api<aprhost::Backend>())

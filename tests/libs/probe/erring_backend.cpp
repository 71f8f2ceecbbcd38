// The interpreter with the faults that a variable lists: "crash=step,integrated". The variable is
// TEST_FAULTS_ and the plugin's id, so the host does not see it change. Each call is noted in TEST_CALLS.
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include "aprhost/sdk/cost.hpp"
#include "aprhost/sdk/half.hpp"
#include "aprhost/sdk/interpreter.hpp"
#include "aprhost/sdk/plugin.hpp"

namespace aprhost {
namespace {

using sdk::Op;

std::optional<std::string> fault(std::string_view name) {
  const char* given = std::getenv("TEST_FAULTS_" APRH_PLUGIN_ID);
  std::istringstream list(given != nullptr ? given : "");
  for (std::string item; std::getline(list, item, ',');) {
    if (item == name) return "";
    if (item.starts_with(sdk::concat(name, '='))) return item.substr(name.size() + 1);
  }
  return std::nullopt;
}

void enter(std::string_view call) {
  if (const char* path = std::getenv("TEST_CALLS"))
    std::ofstream(path, std::ios::app) << sdk::concat(::getpid(), ' ', call, '\n');
  if (fault("crash") == call) {
    std::fputs("a last word\n", stderr);
    std::abort();
  }
  if (fault("exit") == call) ::_exit(0);
  if (fault("kill") == call) std::raise(SIGKILL);
  while (fault("hang") == call) ::pause();
  if (fault("full") == call) sdk::fail(sdk::Status::kBackendUnavailable, "out of device memory");
  if (fault("lose") == call) sdk::fail(sdk::Status::kInferenceFailed, "the device was lost");
}

// With steps half as large again as the largest that `conform` allows.
std::vector<float> rounded(std::span<const float> exact, bool to_8_bits) {
  constexpr size_t kBlock = 256;
  std::vector<float> values(exact.begin(), exact.end());
  for (size_t first = 0; to_8_bits && first < values.size(); first += kBlock) {
    const auto block = std::span(values).subspan(first, std::min(kBlock, values.size() - first));
    float peak = 1e-30F;
    for (const float value : block) peak = std::max(peak, std::abs(value));
    for (float& value : block) value = std::round(value / peak * 85) * peak / 85;
  }
  for (float& value : values) value = sdk::bf16_to_float(sdk::float_to_bf16(value));
  return values;
}

class Erring : public sdk::Interpreter {
 public:
  using Interpreter::Interpreter;
  ~Erring() override {
    if (fault("crash") == "destroy") std::abort();
  }

  void step(const aprh_batch& batch, const aprh_output& output) override {
    enter("step");
    if (const auto pause = fault("sleep"))
      std::this_thread::sleep_for(std::chrono::milliseconds(std::stoi(*pause)));
    rows_ = batch.row_count;
    aprh_batch fed = batch;
    const std::vector<uint8_t> all_short(batch.sequence_count);
    if (fault("short")) fed.long_sequences = all_short.data();
    std::vector<aprh_page_table> tables(batch.page_tables, batch.page_tables + batch.sequence_count);
    if (fault("pages") && tables.back().page_count == 1) tables.back() = tables.front();
    fed.page_tables = tables.data();
    if (fault("replay") && rows_ == 1) {
      if (recorded_token_ < 0) recorded_token_ = batch.tokens[0];
      fed.tokens = &recorded_token_;
    }
    Interpreter::step(fed, output);
    if (fault("top") && output.top_count != 0) output.top[0].token ^= 1;
    if (fault("nan") && output.top_count == 0) output.logits[0] = NAN;
  }

 private:
  // A wrong product forgets a part of its depth. "wrong" may name the one type for which it does.
  void multiply(const sdk::Tensor& weight, std::span<const float> x, std::span<float> y) override {
    const size_t depth = weight.row_values();
    const bool is_wrong = (fault("wrong") == "" || fault("wrong") == weight.type().name) &&
                          rows_ >= std::stoul(fault("from").value_or("0")) &&
                          rows_ <= std::stoul(fault("to").value_or("9999"));
    const bool is_coarse = fault("coarse").has_value();
    std::vector<float> fed;
    for (size_t first = 0; first < x.size(); first += depth) {
      const auto row = x.subspan(first, depth);
      if (is_coarse) {
        std::ranges::copy(rounded(row, weight.type().is_quantized()), std::back_inserter(fed));
      } else {
        fed.insert(fed.end(), row.begin(), row.end());
      }
      if (is_wrong) std::fill_n(fed.rbegin(), depth / 16, 0.0F);
    }
    Interpreter::multiply(
        is_coarse ? sdk::Tensor::from_floats("rounded", weight.shape(), rounded(weight.decode(), false))
                  : weight,
        fed, y);
  }

  uint32_t rows_ = 0;
  int32_t recorded_token_ = -1;
};

void spoil(sdk::Graph& graph, sdk::Node& node, const std::string& what) {
  if (what == "window") node.window += node.window != 0 ? 1 : 0;
  if (what == "cap" && node.op == Op::kAttention) node.cap = 0;
  if (what == "gain") node.gain = 1;
  if (what == "normalize") node.normalize = 0;
  if (what == "bias" && node.op == Op::kMatmul) node.weights.resize(1);
  if (what == sdk::concat("heads", node.head_size) && node.op == Op::kAttention) node.scale *= 1.5F;
  if (what != sdk::op_name(node.op)) return;
  if (node.op == Op::kSilu || node.op == Op::kGeluTanh) node.op = Op::kSigmoid;
  if (node.op == Op::kLayerNorm) node.weights[1] = node.weights[0];
  if (node.op == Op::kSlice) node.offset = 0;
  if (node.op == Op::kSoftcap) node.cap *= 2;
  if (node.op == Op::kExperts) --node.top_k;
  if (node.op == Op::kGatedDelta) std::swap(node.inputs[3], node.inputs[4]);
  if (node.op == Op::kRope || node.op == Op::kConvolution || node.op == Op::kEmbedPosition) {
    sdk::Tensor& weight = graph.weights[node.weights[0]];
    std::vector<float> values = weight.decode();
    std::rotate(values.begin(), values.begin() + 1, values.end());
    weight = sdk::Tensor::from_floats(weight.name(), weight.shape(), values);
  }
}

class Backend {
 public:
  explicit Backend(std::string_view device) {
    enter("open");
    if (fault("full") == device) sdk::fail(sdk::Status::kBackendUnavailable, "out of device memory");
    static const int kLock = ::open(fault("exclusive").value_or("").c_str(), O_RDONLY | O_CLOEXEC);
    if (kLock >= 0 && ::flock(kLock, LOCK_EX | LOCK_NB) != 0)
      sdk::fail(sdk::Status::kBackendUnavailable, "another process has the device");
  }

  // "devices" has a digit of flags for each GPU.
  static std::vector<sdk::Device> devices() {
    enter("list");
    if (!fault("devices")) return {{.driver = fault("driver").value_or("")}};
    std::vector<sdk::Device> gpus;
    const std::string flags = *fault("devices");
    for (const char digit : flags)
      gpus.push_back({.kind = APRH_DEVICE_GPU,
                      .name = sdk::concat(gpus.size()),
                      .flags = static_cast<uint32_t>(digit - '0')});
    return gpus;
  }

  std::string description() const { return "to order"; }

  std::unique_ptr<sdk::Program> compile(sdk::Graph graph, const aprh_limits& limits) const {
    enter("compile");
    if (fault("single") && limits.max_sequences > 1)
      sdk::fail(sdk::Status::kCannotLoad, "one sequence at most");
    for (sdk::Node& node : graph.nodes) spoil(graph, node, fault("spoil").value_or(""));
    return std::make_unique<Erring>(std::move(graph), limits);
  }

  aprh_cost cost(const sdk::Graph& graph, const aprh_limits& limits) const {
    aprh_cost cost = sdk::interpreter_cost(graph, limits);
    cost.preferred_rows = fault("long") ? 2048 : 0;
    return cost;
  }
};

}  // namespace
}  // namespace aprhost

APRH_PLUGIN(APRH_BACKEND_ID, aprhost::sdk::backend_api<aprhost::Backend>(), APRH_COST_ID,
            aprhost::sdk::cost_api<aprhost::Backend>())

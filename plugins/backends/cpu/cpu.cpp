// The plugin's entry point.
#include <cstdlib>

#include "aprhost/sdk/cost.hpp"
#include "aprhost/sdk/plugin.hpp"
#include "aprhost/sdk/precision.hpp"
#include "plugins/backends/cpu/isa.hpp"
#include "plugins/backends/cpu/program.hpp"

namespace aprhost::cpu {
namespace {

const Isa& isa_to_use() {
  constexpr const char* kVariable = "APRHOST_CPU_ISA";
  const char* cap = std::getenv(kVariable);
  return *sdk::with_subject(kVariable,
                            [&] { return &choose_isa(Features::detect(), cap != nullptr ? cap : ""); });
}

// A model that amplifies errors gets no kernel that keeps only a bf16 of the activations for float weights.
Kernels kernels_for(const Isa& isa, const sdk::Graph& graph) {
  Kernels kernels = isa.kernels();
  MatrixKernels& prompt = kernels.prompt_matrix[kBf16];
  if (prompt.input_block_bytes == kSliceValues * sizeof(uint16_t) && sdk::amplifies_errors(graph))
    prompt = {};
  return kernels;
}

class Backend {
 public:
  explicit Backend(std::string_view device) : isa_(isa_to_use()) {
    if (!device.empty()) sdk::fail(sdk::Status::kBackendUnavailable, "there is no device '", device, "'");
  }

  std::string description() const { return std::string(isa_.name); }

  std::unique_ptr<sdk::Program> compile(sdk::Graph graph, const aprh_limits& limits) const {
    const Kernels kernels = kernels_for(isa_, graph);
    const DirectKernels direct = isa_.direct_kernels != nullptr ? isa_.direct_kernels() : DirectKernels{};
    auto program = std::make_unique<Program>(std::move(graph), limits, kernels, direct);
    program->load();
    return program;
  }

  aprh_cost cost(sdk::Graph graph, const aprh_limits& limits) const {
    const Kernels kernels = kernels_for(isa_, graph);
    return Program(std::move(graph), limits, kernels, {}).cost();
  }

 private:
  const Isa& isa_;
};

}  // namespace
}  // namespace aprhost::cpu

APRH_PLUGIN(APRH_BACKEND_ID, aprhost::sdk::backend_api<aprhost::cpu::Backend>(), APRH_COST_ID,
            aprhost::sdk::cost_api<aprhost::cpu::Backend>())

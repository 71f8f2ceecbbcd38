// How the cuda backend joins the suite: on the emulation and on a GPU, each with every set of kernels.
#include <cstdlib>

#include "tests/plugins/backends/suite.hpp"
#include "tests/support/support.hpp"

namespace aprhost::test {
namespace {

struct Setup {
  std::string name;
  bool reproducible;
  std::string emulated_gpu;  // The value of APRHOST_EMULATED_GPU. Empty for a real one.
  bool forces_cublas = false;
};

const Setup kSetups[] = {{"cuda_emulated", true, "capability=75,multiprocessors=1"},
                         {"cuda_emulated_fast", false, "capability=90"},
                         // An H100, on which work is cut into the most parts.
                         {"cuda_emulated_132", false, "capability=90,multiprocessors=132"},
                         {"cuda_emulated_cublas", false, "capability=75", true},
                         {"cuda", true, ""},
                         {"cuda_fast", false, ""},
                         {"cuda_cublas", false, "", true}};

const core::Registry& emulated_plugins() {
  static const core::Registry instance(
      {.usual = {build_directory() + "/plugins"}, .added = {build_directory() + "/tests/cuda-emulation"}});
  return instance;
}

// The backend looks for the library when a product first needs it.
std::string absence_of_cublas() {
  constexpr uint32_t kSize = 128;
  core::GraphBuilder g;
  g.matmul(g.embed(Random(0).tensor({kSize, kSize})), Random(1).tensor({kSize, kSize}));
  try {
    conform::Runner(registry(), "cuda", std::move(g).finish(), {}).count_to(kSize);
    return {};
  } catch (const sdk::Error& error) {
    if (!std::string_view(error.what()).ends_with("is not installed")) throw;
    return error.what();
  }
}

std::string prepare(const Setup& setup) {
  ::unsetenv("APRHOST_CUBLAS");
  if (setup.forces_cublas) ::setenv("APRHOST_CUBLAS", "1", 1);
  ::setenv("APRHOST_EMULATED_GPU", setup.emulated_gpu.c_str(), 1);
  if (!setup.emulated_gpu.empty()) return {};
  for (const core::PluginManifest* plugin : registry().of_kind("backend")) {
    if (plugin->id != "cuda") continue;
    try {
      core::list_devices(*plugin);
    } catch (const sdk::Error& error) {
      if (error.status() != sdk::Status::kBackendUnavailable) throw;
      return sdk::concat("this machine has no GPU with CUDA: ", error.what());
    }
    return setup.forces_cublas ? absence_of_cublas() : "";
  }
  return "this build has no cuda backend";
}

std::vector<Target> targets() {
  constexpr double kHalfError = 0x1p-11;
  std::vector<Target> all;
  for (const Setup& setup : kSetups) {
    all.push_back(
        {.backend = "cuda",
         .block_error = 0.5 / 127,
         // A prompt rounds each activation, and of each weight the scale, the minimum and the value.
         .product_error = setup.reproducible ? 0 : 4 * kHalfError,
         .reproducible = setup.reproducible,
         .prepare = [&setup] { return prepare(setup); },
         .share_error = kHalfError,
         .plugins = setup.emulated_gpu.empty() ? nullptr : emulated_plugins});
  }
  return all;
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(Cuda, EveryBackend, testing::ValuesIn(targets()),
                         [](const auto& target) { return kSetups[target.index].name; });

}  // namespace aprhost::test

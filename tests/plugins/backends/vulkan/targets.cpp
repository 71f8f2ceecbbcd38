// How the Vulkan backend joins the suite: always under the validation layer, where any message ends the test.
#include <gmock/gmock.h>
#include <link.h>

#include <cstdlib>

#include "tests/plugins/backends/suite.hpp"
#include "tests/support/support.hpp"

namespace aprhost::test {
namespace {

struct Setup {
  std::string name;
  uint32_t subgroup_size;  // Of lavapipe. Zero is a real GPU.
  std::string range_bytes;
  bool has_matrices = false;
  std::string tuning = {};
};

const Setup kSetups[] = {
    {"subgroup8", 8, ""},
    {"subgroup4_small_buffers", 4, "262144"},
    {"matrices", 8, "", true},
    {"gpu", 0, ""},
    {"gpu_matrices", 0, "", true},
    // The suite's matrices are too small for the first. The second is the way of AMD and Intel.
    {"gpu_large_tiles", 0, "", true, "vulkan.tile_rows=128"},
    {"gpu_shared_weights", 0, "", true, "vulkan.fills=0"}};

std::vector<sdk::Device> devices() {
  for (const core::PluginManifest* plugin : registry().of_kind("backend")) {
    if (plugin->id == "vulkan") return core::list_devices(*plugin);
  }
  return {};
}

std::string prepare(const Setup& setup) {
  // The loader and the driver read their settings once.
  static const std::string kFirst = setup.name;
  if (setup.name != kFirst)
    return "this process has set Vulkan up as " + kFirst + "; ctest runs each on its own";
  const auto set = [](const char* name, const std::string& value) { ::setenv(name, value.c_str(), 1); };
  set("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation");
  // The GPU check brings a copy of the file.
  ::setenv("VK_LAYER_SETTINGS_PATH", APRHOST_VULKAN_TESTS "/vk_layer_settings.txt", 0);
  set("XDG_CACHE_HOME", build_directory() + "/tests/cache");
  set("APRHOST_VULKAN_RANGE_BYTES", setup.range_bytes);
  set("APRHOST_VULKAN_MATRICES", setup.has_matrices ? "1" : "0");
  set("APRHOST_VULKAN_DOTS", setup.has_matrices ? "1" : "0");
  if (!setup.tuning.empty()) set("APRHOST_TUNING", setup.tuning);
  if (setup.subgroup_size == 0) {
    if (devices().at(0).kind != APRH_DEVICE_GPU) return "this machine has no GPU with Vulkan";
  } else {
    set("VK_LOADER_DRIVERS_SELECT", "lvp*");
    set("LP_NATIVE_VECTOR_WIDTH", sdk::concat(32 * setup.subgroup_size));
    set("LP_NUM_THREADS", "1");
    const std::string description = devices().at(0).description;
    EXPECT_THAT(description, testing::HasSubstr(sdk::concat("subgroups of ", setup.subgroup_size)));
  }
  if (setup.has_matrices && !devices().at(0).description.ends_with("cooperative matrices"))
    return "this device or build has no instructions for cooperative matrices";
  const auto is_layer = [](dl_phdr_info* library, size_t, void*) -> int {
    return std::string_view(library->dlpi_name).ends_with("libVkLayer_khronos_validation.so");
  };
  EXPECT_NE(dl_iterate_phdr(is_layer, nullptr), 0) << "the validation layer is not installed";
  return {};
}

std::vector<Target> targets() {
  std::vector<Target> all;
  for (const Setup& setup : kSetups) {
    all.push_back({.backend = "vulkan",
                   .block_error = setup.has_matrices ? 0.5 / 127 : 0,
                   // An activation is rounded to the nearest f16, and a weight as the device likes.
                   .product_error = setup.has_matrices ? 3 * 0x1p-11 : 0,
                   .reproducible = false,
                   .prepare = [&setup] { return prepare(setup); }});
  }
  return all;
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(Vulkan, EveryBackend, testing::ValuesIn(targets()),
                         [](const auto& target) { return "vulkan_" + kSetups[target.index].name; });

}  // namespace aprhost::test

extern "C" __attribute__((visibility("default"))) const char* __lsan_default_options() {
  return "print_suppressions=0:suppressions='" APRHOST_VULKAN_TESTS "/../../../support/leaks.supp'";
}

#include "plugins/backends/vulkan/api.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>

#include "aprhost/sdk/error.hpp"

namespace aprhost::vulkan {
namespace {

using sdk::Status;

Api load() {
  void* library = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, "vkGetInstanceProcAddr");
  if (entry == nullptr) sdk::fail(Status::kBackendUnavailable, "no Vulkan loader (", dlerror(), ")");
  const auto find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(entry);

  // Outside a desktop, Mesa's layer that looks for the display's GPU has nothing to find, and says so on
  // stderr.
  if (std::getenv("XDG_RUNTIME_DIR") == nullptr && std::getenv("MESA_VK_DEVICE_SELECT") == nullptr) {
    setenv("NODEVICE_SELECT", "1", 0);
  }

  const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                         .pEngineName = "aprhost",
                                         .apiVersion = VK_API_VERSION_1_2};
  const VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                     .pApplicationInfo = &application};
  Api api = {.GetInstanceProcAddr = find};
  const auto create = reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"));
  const VkResult result = create(&info, nullptr, &api.instance);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) sdk::fail(Status::kBackendUnavailable, "no Vulkan driver");
  check(result, "start Vulkan");

  const auto require = [&](const char* name) {
    const PFN_vkVoidFunction function = find(api.instance, name);
    if (function == nullptr) sdk::fail(Status::kBackendUnavailable, "the Vulkan loader has no ", name);
    return function;
  };
#define APRH_LOAD(name) api.name = reinterpret_cast<PFN_vk##name>(require("vk" #name));
  APRH_VULKAN_FUNCTIONS(APRH_LOAD)
#undef APRH_LOAD
  return api;
}

}  // namespace

const Api& vk() {
  static const Api kApi = load();
  return kApi;
}

std::string_view describe(VkResult result) {
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY: return "out of host memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY: return "out of device memory";
    case VK_ERROR_INITIALIZATION_FAILED: return "the driver failed to start";
    case VK_ERROR_DEVICE_LOST: return "the device was lost";
    case VK_ERROR_LAYER_NOT_PRESENT: return "a layer is missing";
    default: return "the driver failed";
  }
}

bool has_extension(VkPhysicalDevice handle, std::string_view name) {
  return std::ranges::any_of(
      enumerate<VkExtensionProperties>(vk().EnumerateDeviceExtensionProperties, handle, nullptr),
      [&](const VkExtensionProperties& one) { return one.extensionName == name; });
}

void check(VkResult result, std::string_view action) {
  if (result >= VK_SUCCESS) return;
  sdk::fail(Status::kBackendUnavailable, "cannot ", action, ": ", describe(result), " (VkResult ",
            int{result}, ")");
}

}  // namespace aprhost::vulkan

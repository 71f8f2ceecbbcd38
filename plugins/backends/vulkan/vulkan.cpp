// The plugin's entry point.
#include "aprhost/sdk/cost.hpp"
#include "aprhost/sdk/plugin.hpp"
#include "aprhost/sdk/text.hpp"
#include "plugins/backends/vulkan/program.hpp"

namespace aprhost::vulkan {
namespace {

Adapter adapter_named(std::string_view name) {
  std::vector<std::string> known;
  for (const Adapter& adapter : find_adapters()) {
    if (name.empty() || name == adapter.listing.name) return adapter;
    known.push_back(sdk::concat(adapter.listing.name, " is ", adapter.listing.description));
  }
  sdk::fail(sdk::Status::kBackendUnavailable, "there is no device '", sdk::printable(name), "' (",
            sdk::join(known, "; "), ")");
}

// A device that has failed is opened anew.
std::shared_ptr<Context> context_for(const Adapter& adapter) {
  static std::mutex mutex;
  static std::map<VkPhysicalDevice, std::weak_ptr<Context>> open;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Context> context = open[adapter.handle].lock();
  if (context == nullptr || context->device.has_failed()) {
    context = std::make_shared<Context>(adapter);
    open[adapter.handle] = context;
  }
  return context;
}

class Backend {
 public:
  explicit Backend(std::string_view device) : adapter_(adapter_named(device)) {}

  static std::vector<sdk::Device> devices() {
    std::vector<sdk::Device> listings;
    for (const Adapter& adapter : find_adapters()) listings.push_back(adapter.listing);
    return listings;
  }

  std::string description() const { return adapter_.listing.description; }

  std::unique_ptr<sdk::Program> compile(sdk::Graph graph, const aprh_limits& limits) const {
    const std::shared_ptr<Context> context = context_for(adapter_);
    const std::scoped_lock lock(context->compiling);
    auto program =
        std::make_unique<Program>(context->device.adapter(), context->pipelines, std::move(graph), limits);
    program->load(context);
    return program;
  }

  aprh_cost cost(sdk::Graph graph, const aprh_limits& limits) const {
    PipelineSets never_created;
    return Program(adapter_, never_created, std::move(graph), limits).cost();
  }

 private:
  Adapter adapter_;
};

}  // namespace
}  // namespace aprhost::vulkan

APRH_PLUGIN(APRH_BACKEND_ID, aprhost::sdk::backend_api<aprhost::vulkan::Backend>(), APRH_COST_ID,
            aprhost::sdk::cost_api<aprhost::vulkan::Backend>())

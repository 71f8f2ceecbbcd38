#include "core/stage.hpp"

namespace aprhost::core {
namespace {

using sdk::Status;

const aprh_stage_api& load_stage(const Registry& registry, std::string_view id) {
  for (const PluginManifest* plugin : registry.of_kind("stage")) {
    if (plugin->id == id) return Registry::load<aprh_stage_api>(*plugin, APRH_STAGE_ID);
  }
  sdk::fail(Status::kBadArgument, "there is no stage '", id, "' (", registry.describe_installed("stage"),
            ')');
}

}  // namespace

std::string stage_dialect(const Registry& registry, std::string_view id) {
  return std::string(sdk::view(load_stage(registry, id).dialect));
}

sdk::StageResult apply_stage(const Registry& registry, std::string_view id, sdk::Container input,
                             const std::vector<sdk::StageOption>& options) {
  const aprh_stage_api& api = load_stage(registry, id);
  return sdk::with_subject(sdk::concat("stage '", id, "'"), [&] {
    if (api.dialect.size > 0 && sdk::view(api.dialect) != input.dialect) {
      sdk::fail(Status::kBadArgument, "it needs the dialect '", sdk::view(api.dialect), "', not '",
                input.dialect, "'");
    }
    std::vector<aprh_stage_option> listed;
    listed.reserve(options.size());
    for (const sdk::StageOption& option : options)
      listed.push_back({sdk::to_abi(option.name), sdk::to_abi(option.value)});

    sdk::StageResult staged;
    aprh_text_sink notes = {&staged.notes, [](void* lines, aprh_str line) {
                              static_cast<std::vector<std::string>*>(lines)->emplace_back(sdk::view(line));
                            }};
    const auto borrowed = std::make_shared<sdk::AbiContainer>(std::move(input));
    aprh_stage_result* result = nullptr;
    const aprh_container* output = nullptr;
    sdk::call(api.apply, borrowed->get(), listed.data(), listed.size(), &notes, &result, &output);
    // The deleter holds the input, which thus outlives the result.
    const std::shared_ptr<aprh_stage_result> owner(
        result, [&api, borrowed](aprh_stage_result* done) { api.release(done); });
    staged.container = sdk::Container::from_abi(*output, owner);
    return staged;
  });
}

}  // namespace aprhost::core

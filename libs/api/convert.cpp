// convert_model.
#include "libs/api/loaded_model.hpp"
#include "libs/api/options.hpp"
#include "libs/convert/conversion.hpp"
#include "libs/runtime/opening.hpp"

namespace aprhost {

void convert_model(const std::string& source, const std::string& destination, const ConvertOptions& options) {
  const ConvertOptions all = api::completed(options);
  const auto registry = api::find_plugins(all.plugin_folders);
  convert::Request request{.replace = all.replace};
  if (!all.quantize.empty()) request.stages.push_back(convert::stage_to_type(all.quantize));
  hub::OpenOptions opening{.local = {.no_lora = all.no_lora}, .card = true};
  // Without a format plugin, opening the source says so.
  if (!registry->of_kind("format").empty())
    opening.copied_dialects = convert::choose_target(*registry, destination, request).dialects();
  const auto template_path = all.chat_template.empty() ? std::nullopt : std::optional(all.chat_template);
  convert::Conversion(*registry, runtime::open_file(*registry, source, opening, template_path), destination,
                      std::move(request))
      .run([](std::string_view, uint64_t, uint64_t) {});
}

}  // namespace aprhost

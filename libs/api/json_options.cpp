#include "libs/api/json_options.hpp"

#include <algorithm>

#include "aprhost/sdk/json.hpp"
#include "libs/openai/fields.hpp"
#include "libs/runtime/sizes.hpp"

namespace aprhost::api {
namespace {

std::vector<std::string> read_texts(openai::Fields& fields, std::string_view name) {
  const sdk::Json* list = fields.find(name);
  if (list == nullptr) return {};
  if (!list->is_array() || !std::all_of(list->begin(), list->end(), std::mem_fn(&sdk::Json::is_string))) {
    openai::refuse_field(fields.full_name(name), "must be an array of strings");
  }
  return list->get<std::vector<std::string>>();
}

// A number, or a text such as "8GB".
uint64_t read_bytes(openai::Fields& fields, std::string_view name) {
  const sdk::Json* size = fields.find(name);
  if (size == nullptr || !size->is_string()) return fields.integer(name, 0, INT64_MAX).value_or(0);
  return sdk::with_subject(fields.full_name(name),
                           [&] { return runtime::parse_size(size->get<std::string>()); });
}

template <class Options>
Options read_shared_options(openai::Fields& fields) {
  Options options;
  options.plugin_folders = read_texts(fields, "plugin_folders");
  options.quantize = fields.text("quantize").value_or("");
  options.no_lora = fields.flag("no_lora").value_or(false);
  options.chat_template = fields.text("chat_template").value_or("");
  return options;
}

}  // namespace

LoadOptions read_load_options(const sdk::Json& json) {
  openai::Fields fields(json, "options");
  auto options = read_shared_options<LoadOptions>(fields);
  const auto read_count = [&](std::string_view name, uint32_t& count) {
    count = static_cast<uint32_t>(fields.integer(name, 0, UINT32_MAX).value_or(count));
  };
  options.manifest = fields.text("manifest");
  options.backend = fields.text("backend").value_or("");
  read_count("thread_count", options.thread_count);
  read_count("context_tokens", options.context_tokens);
  options.gpu_only = fields.flag("gpu_only").value_or(false);
  options.reproducible = fields.flag("reproducible").value_or(false);
  options.draft = fields.text("draft").value_or("");
  read_count("sequence_count", options.sequence_count);
  options.cache_bytes = read_bytes(fields, "cache_bytes");
  options.weights = fields.text("weights").value_or("");
  fields.refuse_the_rest();
  return options;
}

ConvertOptions read_convert_options(const sdk::Json& json) {
  openai::Fields fields(json, "options");
  auto options = read_shared_options<ConvertOptions>(fields);
  options.replace = fields.flag("replace").value_or(false);
  fields.refuse_the_rest();
  return options;
}

}  // namespace aprhost::api

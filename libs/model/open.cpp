#include "libs/model/open.hpp"

#include <algorithm>
#include <filesystem>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/mapped_file.hpp"
#include "core/manifest_settings.hpp"
#include "libs/model/config.hpp"
#include "libs/model/stated_settings.hpp"

namespace aprhost::model {
namespace {

namespace fs = std::filesystem;
using sdk::fail;
using sdk::Status;

constexpr const char* kAdapterConfig = "adapter_config.json";

// A path that cannot be examined is reported when it is opened.
bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool is_same(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored);
}

// PEFT and MLX each have a key for it.
std::string adapter_base(const fs::path& folder) {
  const auto file = sdk::MappedFile::open(folder / kAdapterConfig);
  return sdk::with_subject(file->path(), [&] {
    const Config config = Config::parse(file->content());
    const std::string base =
        config.text("base_model_name_or_path").value_or(config.text("model").value_or(""));
    return base.empty() ? "a base model that it does not name" : sdk::concat("the base model '", base, "'");
  });
}

bool is_whole_model(const fs::path& file) {
  const std::string name = file.filename();
  return name.starts_with("model") &&
         (name.ends_with(".safetensors") || name.ends_with(".safetensors.index.json"));
}

// transformers applies an adapter that lies beside the weights, but some trainers save it beside weights that
// include it already. Only the user knows which.
void check_adapter(const std::string& path, const OpenOptions& options) {
  const bool is_folder = is_present(fs::path(path) / ".");
  const fs::path folder =
      is_folder ? fs::path(path) : (fs::path(".") / path).parent_path().lexically_normal();
  if (!is_present(folder / kAdapterConfig)) return;

  const std::string merge = sdk::concat(" merged.gguf --stage lora:adapter=", folder.string(),
                                        "' (with the example plugin 'lora')");
  const auto object = [&](const std::string& fact, const std::string& advice) {
    if (options.use == Use::kLook) return sdk::inform(path, ": ", fact);
    fail(Status::kCannotLoad, path, ": ", fact, advice);
  };
  const std::string name = fs::path(path).filename();
  std::error_code ignored;
  if (is_folder ? std::ranges::none_of(fs::directory_iterator(folder, ignored), is_whole_model)
                : name.starts_with("adapter") && name.ends_with(".safetensors")) {
    if (!is_folder && options.use == Use::kTensors) return;
    return object(sdk::concat("this is an adapter for ", adapter_base(folder), ", not a whole model"),
                  "; merge the two with 'aprhost convert BASE" + merge);
  }
  const auto is_this_one = [&](const std::string& applied) { return is_same(applied, folder); };
  if (!(is_folder || is_whole_model(path)) || options.no_lora ||
      std::ranges::any_of(options.applied_adapters, is_this_one))
    return;
  object(
      sdk::concat("there is an adapter beside the weights (", kAdapterConfig, ')'),
      sdk::concat(". If they include it already, or you want them without it, pass --no-lora. To apply it, "
                  "run 'aprhost convert ",
                  path, merge));
}

}  // namespace

core::ModelFile open(const core::Registry& registry, const std::string& path, const OpenOptions& options) {
  check_adapter(path, options);
  core::ModelFile file = core::ModelFile::open(registry, path);
  const std::string manifest = options.manifest.value_or(core::usual_manifest_path(path));
  if (!options.manifest && !is_present(manifest)) return file;
  const Config stated = Config::parse(core::read_manifest_settings(manifest));
  if (stated.keys().empty()) return file;
  sdk::with_subject(manifest, [&] {
    StatedSettings settings(file.container);
    for (const std::string& key : stated.keys()) settings.supply(key, stated);
  });
  return file;
}

}  // namespace aprhost::model

#include "libs/hub/opening.hpp"

#include "aprhost/sdk/error.hpp"
#include "libs/hub/judgement.hpp"
#include "libs/hub/local.hpp"

namespace aprhost::hub {
namespace {

std::string fetched_path(const core::Registry& registry, const std::string& name,
                         const OpenOptions& options) {
  const Reference reference = Reference::parse(name);
  Settings settings = Settings::from_environment();
  settings.offline |= options.offline;
  FetchOptions wanted{.weights = options.weights,
                      .card = options.card,
                      .adapter = !options.local.no_lora,
                      .needs_template = options.needs_template,
                      .progress = options.progress};
  // A manifest may supply what the loader misses.
  if (options.weights && options.must_run && !options.local.manifest) {
    wanted.judge = [&](Preview& preview) {
      if (const auto obstacle = find_obstacle(registry, preview, options.copied_dialects))
        sdk::fail(sdk::Status::kCannotLoad, *obstacle, " (so the weights were not downloaded)");
    };
  }
  try {
    return fetch(settings, reference, wanted).path;
  } catch (const sdk::Error& error) {
    const bool not_reached =
        error.status() == sdk::Status::kNotOnHub || error.status() == sdk::Status::kNetworkError;
    if (has_scheme(name) || !not_reached) throw;
    sdk::fail(error.status(), without_secrets(name),
              " is not a local file or folder, and on the hub: ", error.what());
  }
}

}  // namespace

core::ModelFile open_model(const core::Registry& registry, const std::string& name,
                           const OpenOptions& options) {
  // Without a format plugin, opening says so, and a download would be wasted.
  if (registry.of_kind("format").empty()) return core::ModelFile::open(registry, name);
  const std::string path =
      Reference::is_one(name) ? fetched_path(registry, name, options) : local_model(name);
  return model::open(registry, path, options.local);
}

}  // namespace aprhost::hub

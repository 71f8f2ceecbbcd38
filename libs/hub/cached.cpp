#include "libs/hub/cached.hpp"

#include "aprhost/sdk/log.hpp"
#include "libs/hub/selection.hpp"
#include "libs/hub/templates.hpp"

namespace aprhost::hub {
namespace {

void weigh_templates(Cached& cached, const std::string& folder, const Catalog& stored) {
  const std::string last_resort = sdk::concat(folder, kLastResortTemplateFile);
  if (has_usual_template(stored, folder)) {
    cached.uncertain.erase(last_resort);
  } else {
    cached.may_lack_template = cached.uncertain.contains(sdk::concat(folder, kUsualTemplateFile)) &&
                               !stored.names.contains(last_resort);
  }
}

}  // namespace

Cached look_in(const Cache& cache, const Reference& reference, const FetchOptions& options) {
  Cached cached;
  const auto commit = cache.commit_of(reference.revision);
  if (!commit) return cached;
  const std::set<std::string> stored = cache.stored_files(*commit);
  const auto listing = cache.listing(*commit);
  Catalog catalog{.names = listing.value_or(stored),
                  .open = [&](const std::string& name) { return cache.file_path(*commit, name); }};
  if (!listing) {
    catalog.probe = [&](const std::string& name) {
      if (!cache.is_known_absent(*commit, name) && !is_superseded(name, stored))
        cached.uncertain.insert(name);
      return false;
    };
  }
  try {
    const Selection selection = select_files(reference, options.weights, catalog);
    Fetched model{cache.file_path(*commit, selection.model), *commit};
    for (const std::string& name : selection.files) {
      if (stored.contains(name)) {
        model.files.push_back(name);
      } else if (!is_superseded(name, stored)) {
        cached.missing.insert(name);
      }
    }
    if (!options.adapter && !is_adapter_file(selection.model)) {
      std::erase_if(cached.missing, is_adapter_file);
      std::erase_if(cached.uncertain, is_adapter_file);
    }
    if (!options.needs_template) {
      std::erase_if(cached.missing, is_template_file);
      std::erase_if(cached.uncertain, is_template_file);
    }
    if (!cached.uncertain.empty()) weigh_templates(cached, selection.folder, catalog);
    if (cached.missing.empty()) cached.model = std::move(model);
  } catch (const sdk::Error& error) {
    sdk::debug("not in the cache: ", error.what());
  }
  return cached;
}

}  // namespace aprhost::hub

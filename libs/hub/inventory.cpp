#include "libs/hub/inventory.hpp"

#include <algorithm>
#include <filesystem>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/hub/cache.hpp"
#include "libs/hub/gguf_names.hpp"
#include "libs/hub/selection.hpp"

namespace aprhost::hub {
namespace {

namespace fs = std::filesystem;

// What `reference` opens from the stored files alone; nothing if some are missing.
void add_if_whole(const Cache& cache, const std::string& commit, const std::string& reference,
                  const std::string& format, std::vector<CachedModel>& models) {
  try {
    const auto path_of = [&](const std::string& name) { return cache.file_path(commit, name); };
    const Selection selection =
        select_files(Reference::parse(reference), true, {cache.stored_files(commit), {}, path_of});
    CachedModel model{reference, format, commit, path_of(selection.model)};
    if (std::ranges::count(models, model.path, &CachedModel::path) != 0) return;
    for (const std::string& name : selection.files) model.byte_count += fs::file_size(path_of(name));
    models.push_back(std::move(model));
  } catch (const sdk::Error&) {
    return;
  }
}

void add_snapshot(const Cache& cache, const std::string& repository, const std::string& commit,
                  std::vector<CachedModel>& models) {
  const std::string base =
      sdk::concat("hf://", repository, cache.commit_of("main") == commit ? "" : "@" + commit);
  for (const std::string& name : cache.stored_files(commit)) {
    const std::string ending = sdk::lower_case(fs::path(name).extension().string());
    if ((ending == ".gguf" && !is_accessory(name)) || ending == ".apr")
      add_if_whole(cache, commit, sdk::concat(base, '/', name), ending.substr(1), models);
    if (name == "model.safetensors" || name == "model.safetensors.index.json")
      add_if_whole(cache, commit, base, "safetensors", models);
  }
}

}  // namespace

std::vector<CachedModel> cached_models(const std::string& root) {
  constexpr std::string_view kPrefix = "models--";
  std::vector<CachedModel> models;
  if (!fs::exists(root)) return models;
  for (const fs::directory_entry& folder : fs::directory_iterator(root)) {
    std::string repository = folder.path().filename();
    const size_t separator = repository.find("--", kPrefix.size());
    if (!repository.starts_with(kPrefix) || separator == std::string::npos) continue;
    repository.replace(separator, 2, "/").erase(0, kPrefix.size());
    std::error_code absent;
    for (const fs::directory_entry& snapshot : fs::directory_iterator(folder.path() / "snapshots", absent)) {
      const std::string commit = snapshot.path().filename();
      if (is_commit(commit)) add_snapshot(Cache(root, repository), repository, commit, models);
    }
  }
  std::ranges::sort(models, {}, &CachedModel::reference);
  return models;
}

}  // namespace aprhost::hub

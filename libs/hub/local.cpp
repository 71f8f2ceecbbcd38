#include "libs/hub/local.hpp"

#include <algorithm>
#include <filesystem>

#include "aprhost/sdk/error.hpp"
#include "libs/hub/gguf_names.hpp"

namespace aprhost::hub {
namespace {

namespace fs = std::filesystem;

// Opening a folder reports that it cannot be listed.
std::set<std::string> files_in(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::error_code dangling;
    if (!entry->is_directory(dangling)) names.insert(entry->path().filename());
  }
  return names;
}

std::string only_model(const fs::path& folder, const std::vector<std::string>& models) {
  if (models.size() > 1) {
    sdk::fail(sdk::Status::kBadArgument, folder.string(),
              " holds several models; name one: ", sdk::join(models));
  }
  return folder / models.front();
}

// For a path without a model, which the user may have meant as a model on the hub.
std::string hub_hint(const std::string& name) {
  const fs::path path(name);
  const std::string ending = path.extension();
  if (name.empty() || name.front() == '.' || name.front() == '/' || name.back() == '/' || ending == ".gguf" ||
      ending == ".apr" || ending == ".safetensors" || std::ranges::count(name, '/') > 1) {
    return "";
  }
  return path.has_parent_path() ? "; for the repository on the hub, write hf://" + name
                                : "; a model on the hub is named ORG/REPO";
}

// People name the cache's folder for a repository, or have an empty one where a download failed.
void refuse_repository_folder(const std::string& folder) {
  std::error_code absent;
  if (fs::is_directory(folder + "/snapshots", absent) && fs::is_directory(folder + "/blobs", absent)) {
    sdk::fail(sdk::Status::kMalformed, folder,
              ": the folder is not a model, but a part of the download cache; 'aprhost list' shows the names "
              "of its models");
  }
  if (const std::string hint = hub_hint(folder); !hint.empty() && fs::is_empty(folder, absent))
    sdk::fail(sdk::Status::kMalformed, folder, ": the folder is not a model, since it is empty", hint);
}

std::string model_in(const std::string& folder) {
  const std::set<std::string> names = files_in(folder);
  if (names.empty()) refuse_repository_folder(folder);
  // An index without weights is a leftover of a conversion.
  const auto is_shard = [](const std::string& name) { return name.ends_with(".safetensors"); };
  if (names.contains("model.safetensors") ||
      (names.contains("model.safetensors.index.json") && std::ranges::any_of(names, is_shard))) {
    return folder;
  }
  std::vector<std::string> models = gguf_models(names);
  for (const std::string& name : names) {
    if (name.ends_with(".apr") && !name.starts_with('.')) models.push_back(name);
  }
  return models.empty() ? folder : only_model(folder, models);
}

std::string model_of_type(const std::string& folder, const std::string& type) {
  const std::vector<std::string> models = gguf_models(files_in(folder));
  const std::vector<std::string> matches = with_type(models, type);
  if (matches.empty()) {
    sdk::fail(sdk::Status::kNotFound, folder, " holds no ", type, " file", models.empty() ? "" : ", only ",
              sdk::join(models));
  }
  return only_model(folder, matches);
}

}  // namespace

std::string local_model(const std::string& name) {
  std::error_code error;
  if (fs::is_directory(name, error)) return model_in(name);
  if (fs::symlink_status(name, error).type() != fs::file_type::not_found) return name;
  const size_t colon = name.rfind(':');
  if (colon != std::string::npos && colon + 1 < name.size() && fs::is_directory(name.substr(0, colon), error))
    return model_of_type(name.substr(0, colon), name.substr(colon + 1));
  sdk::fail(sdk::Status::kNotFound, name, ": No such file or directory", hub_hint(name));
}

}  // namespace aprhost::hub

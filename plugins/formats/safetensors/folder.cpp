// Finding a model's files. A cache's folders are made of links, so siblings are those of the path as given.
#include <algorithm>
#include <filesystem>

#include "aprhost/sdk/cursor.hpp"
#include "aprhost/sdk/model_files.hpp"
#include "aprhost/sdk/text.hpp"
#include "plugins/formats/safetensors/safetensors.hpp"
#include "plugins/formats/shared/layout.hpp"

namespace aprhost::formats {
namespace {

namespace fs = std::filesystem;
using sdk::fail;
using sdk::kChatTemplateFolder;
using sdk::Status;

constexpr uint64_t kMaxAssetBytes = uint64_t{128} << 20;

bool is_template(std::string_view name) { return sdk::is_model_file(sdk::concat(kChatTemplateFolder, name)); }

bool is_pickle(std::string_view name) {
  return (name.starts_with("pytorch_model") && name.ends_with(".bin")) || name.ends_with(".pth") ||
         name.ends_with(".pt") || name.ends_with(".ckpt");
}

bool is_weights(std::string_view name) {
  return name.ends_with(".safetensors") || name.ends_with(".safetensors.index.json");
}

// Sorted, and with links that lead nowhere: those are reported when they are opened.
std::vector<std::string> names_in(const fs::path& folder, bool (*wanted)(std::string_view)) {
  std::vector<std::string> names;
  std::error_code problem;
  for (fs::directory_iterator entry(folder, problem); !problem && entry != fs::directory_iterator();
       entry.increment(problem)) {
    if (std::string name = entry->path().filename(); wanted(name)) names.push_back(std::move(name));
  }
  if (problem) fail(Status::kIoError, folder.string(), ": ", problem.message());
  std::ranges::sort(names);
  return names;
}

sdk::Container read_folder(const fs::path& folder) {
  const std::vector<std::string> names = names_in(folder, is_weights);
  // In the order in which transformers looks.
  if (std::ranges::count(names, "model.safetensors") != 0) {
    const auto file = sdk::MappedFile::open(folder / "model.safetensors");
    return sdk::with_subject("model.safetensors", [&] { return SafeTensors::read_file(file); });
  }
  if (std::ranges::count(names, "model.safetensors.index.json") != 0) {
    const auto index = sdk::MappedFile::open(folder / "model.safetensors.index.json");
    return sdk::with_subject("model.safetensors.index.json", [&] { return SafeTensors::read_index(*index); });
  }
  if (!names.empty()) {
    fail(Status::kNotFound, "the folder has neither model.safetensors nor model.safetensors.index.json; if ",
         names.front(), " is the whole model, name that file");
  }
  if (const std::vector<std::string> pickles = names_in(folder, is_pickle); !pickles.empty()) {
    fail(Status::kCannotLoad, "the weights are PyTorch pickles (", pickles.front(),
         "), which are not read; save the model as SafeTensors");
  }
  return {.dialect = std::string(sdk::kHuggingFaceDialect)};
}

// Such a file stands for its folder without the weights.
bool names_vocabulary(std::string_view path) {
  return sdk::is_vocabulary_file(path.substr(path.rfind('/') + 1));
}

sdk::Container read_named_file(const std::string& path) {
  const auto file = sdk::MappedFile::open(path);
  if (SafeTensors::starts_like_file(path, file->content())) return SafeTensors::read_file(file);
  if (names_vocabulary(path)) return {.dialect = std::string(sdk::kHuggingFaceDialect)};
  return SafeTensors::read_index(*file);
}

bool is_folder(const std::string& path) {
  std::error_code ignored;  // Opening the path reports it.
  return fs::is_directory(path, ignored);
}

}  // namespace

bool SafeTensors::recognises(const std::string& path, std::string_view head) noexcept {
  if (!is_folder(path)) {
    const std::string_view text = sdk::without_bom(head);
    const size_t start = text.find_first_not_of(" \t\r\n");
    return starts_like_file(path, head) || names_vocabulary(path) ||
           (start != std::string_view::npos && text[start] == '{' &&
            (text.find("\"weight_map\"") != std::string_view::npos || path.ends_with(".index.json")));
  }
  try {
    return !names_in(path, [](std::string_view name) {
              return is_weights(name) || sdk::is_model_file(name) || is_pickle(name);
            }).empty();
  } catch (const std::exception&) {
    return true;  // `open` says why it cannot be listed.
  }
}

sdk::Container SafeTensors::open(const std::string& path) {
  const bool whole_folder = is_folder(path);
  sdk::Container model = whole_folder ? read_folder(path) : read_named_file(path);
  unstow(model);
  // A file that brings its own may lie beside another model's, but a folder that is named speaks for itself.
  if (!model.assets.empty() && !whole_folder) return model;

  fs::path folder = whole_folder ? fs::path(path) : fs::path(path).parent_path();
  if (folder.empty()) folder = ".";
  std::vector<std::string> names = names_in(folder, sdk::is_model_file);
  if (is_folder(folder / kChatTemplateFolder)) {
    for (const std::string& name : names_in(folder / kChatTemplateFolder, is_template))
      names.push_back(sdk::concat(kChatTemplateFolder, name));
  }
  for (const std::string& name : names) {
    const auto file = sdk::MappedFile::open(folder / name);
    sdk::with_subject(name, [&] {
      sdk::require_at_most("bytes", file->size(), kMaxAssetBytes);
      file->detach(file->size());
      require_no_lfs_pointer(file->content());
    });
    std::erase_if(model.assets, [&](const sdk::Asset& stowed) { return stowed.name == name; });
    model.assets.push_back({name, file->content(), file});
  }
  return model;
}

}  // namespace aprhost::formats

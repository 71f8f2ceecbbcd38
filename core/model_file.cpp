#include "core/model_file.hpp"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <utility>

#include "aprhost/abi/format.h"
#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/mapped_file.hpp"
#include "aprhost/sdk/text.hpp"
#include "core/checked_tensors.hpp"

namespace aprhost::core {
namespace {

using sdk::Status;

// What people end up with in place of a model.
std::string describe_stranger(std::string_view head) {
  const std::string_view text = sdk::without_bom(head);
  const std::string start =
      sdk::lower_case(text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size())));
  if (head.empty()) return "the file is empty";
  if (head.find_first_not_of('\0') == std::string_view::npos) {
    return "the file begins with zeros, as an interrupted download or copy leaves; download or copy it again";
  }
  if (start.starts_with("version https://git-lfs")) {
    return "this is a Git LFS pointer, not the model; fetch the real file with 'git lfs pull'";
  }
  if (start.starts_with("<!doctype html") || start.starts_with("<html")) {
    return "this is an HTML page, not a model; the download may have met a login or error page";
  }
  if (head.starts_with("PK\3\4")) return "this is a ZIP archive or a PyTorch checkpoint";
  if (sdk::printable(text, "\t\r\n") == text) {
    return sdk::concat("this is text, not a model: \"", sdk::printable(text.substr(0, 80)), '"');
  }
  return "unknown file format";
}

sdk::Container open_with(const aprh_format_api& api, const std::string& path) {
  aprh_format_file* file = nullptr;
  const aprh_container* container = nullptr;
  sdk::call(api.open, sdk::to_abi(path), &file, &container);
  return sdk::Container::from_abi(*container, std::shared_ptr<aprh_format_file>(file, api.close));
}

// A mapping would show the new bytes of a file that is overwritten, and end the process if it is truncated.
// Only one that can be verified is still to be found, by those who ask for it.
sdk::Tensor without_mapping(const sdk::Tensor& tensor) {
  return {tensor.name(),
          tensor.type(),
          tensor.shape(),
          {.read = std::bind_front(&sdk::Tensor::read, tensor),
           .evict = std::bind_front(&sdk::Tensor::evict, tensor),
           .locate = [tensor](uint64_t first_row, bool will_read) {
             const sdk::MappedRows rows = tensor.locate(first_row, will_read);
             return rows.file != nullptr ? rows : sdk::MappedRows{};
           }}};
}

}  // namespace

ModelFile ModelFile::unchecked() const {
  ModelFile file = *this;
  file.container.tensors = unchecked_tensors;
  return file;
}

ModelFile ModelFile::open(const Registry& registry, const std::string& path) {
  std::vector<const PluginManifest*> plugins = registry.of_kind("format");
  if (plugins.empty())
    sdk::fail(Status::kCannotLoad, "cannot open ", path, ": ", registry.describe_installed("format"));
  std::stable_partition(plugins.begin(), plugins.end(), std::mem_fn(&PluginManifest::added));

  std::error_code ignored;  // Mapping the path reports it.
  const bool folder = std::filesystem::is_directory(path, ignored);
  const std::string head(folder ? ""
                                : sdk::MappedFile::open(path)->content().substr(0, APRH_FORMAT_HEAD_BYTES));

  bool all_loaded = true;
  for (const PluginManifest* plugin : plugins) {
    const aprh_format_api* api = nullptr;
    try {
      api = &Registry::load<aprh_format_api>(*plugin, APRH_FORMAT_ID);
    } catch (const sdk::Error& error) {
      sdk::warn(error.what());
      all_loaded = false;
      continue;
    }
    if (api->recognises(sdk::to_abi(path), sdk::to_abi(head)) != 0) {
      ModelFile file{path, plugin->id, sdk::with_subject(path, [&] { return open_with(*api, path); })};
      for (sdk::Tensor& tensor : file.container.tensors) tensor = without_mapping(tensor);
      file.unchecked_tensors = std::exchange(file.container.tensors, checked_tensors(path, file.container));
      return file;
    }
  }
  if (!all_loaded)
    sdk::fail(Status::kCannotLoad, path, ": none of the format plugins that loaded can read it");
  sdk::fail(Status::kMalformed, path, ": ",
            folder ? "the folder is not a model; if it holds one as a single file, name that"
                   : describe_stranger(head),
            " (", registry.describe_installed("format"), ")");
}

}  // namespace aprhost::core

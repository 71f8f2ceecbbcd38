#include "libs/convert/target.hpp"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <sstream>

#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/sized.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/convert/destination.hpp"

namespace aprhost::convert {
namespace {

using sdk::Status;
using sdk::view;

const aprh_format_api& load_format(const core::PluginManifest& plugin) {
  return core::Registry::load<aprh_format_api>(plugin, APRH_FORMAT_ID);
}

// The dots of "Qwen2.5-0.5B", "llama.v2" and "me.llama-tuned" start no extension.
bool has_extension(const std::string& path) {
  const std::string suffix = std::filesystem::path(path).extension();
  const auto is_digit = [&](size_t i) { return std::isdigit(static_cast<unsigned char>(suffix[i])) != 0; };
  return suffix.size() > 1 && !is_digit(suffix[1] == 'v' ? 2 : 1) && suffix.find('-') == std::string::npos;
}

// Whether the name was probably meant for a file, or for a format.
bool is_no_folder_name(const std::string& path, std::span<const Target> targets) {
  const std::string name = sdk::lower_case(path);
  std::error_code absent;
  if (std::filesystem::is_directory(path, absent)) return false;
  return has_extension(name) || std::ranges::any_of(targets, [&](const Target& target) {
           return name == target.format() && !target.writes_folders();
         });
}

struct Sink {
  Destination& destination;
  const std::function<sdk::Metadata()>& final_metadata;
  sdk::Metadata metadata;
  std::vector<aprh_entry> entries;
};

}  // namespace

std::vector<Target> Target::all(const core::Registry& registry) {
  std::vector<const core::PluginManifest*> plugins = registry.of_kind("format");
  std::stable_partition(plugins.begin(), plugins.end(), std::mem_fn(&core::PluginManifest::added));
  std::vector<Target> targets;
  for (const core::PluginManifest* plugin : plugins) {
    try {
      if (const aprh_format_writer* writer = load_format(*plugin).writer)
        targets.push_back({plugin->id, writer});
    } catch (const sdk::Error& error) {
      sdk::warn(error.what());
    }
  }
  return targets;
}

Target Target::for_path(const core::Registry& registry, const std::string& path) {
  std::vector<Target> targets = all(registry);
  const std::string name = sdk::lower_case(path);
  for (const Target& target : targets) {
    if (!target.extension().empty() && name.ends_with(target.extension())) return target;
  }
  // If its plugin is absent, broken or cannot write, a file's name must not quietly become a folder's.
  bool names_a_file = name.ends_with(".gguf") || name.ends_with(".apr") || name.ends_with(".safetensors");
  for (const core::PluginManifest* plugin : registry.of_kind("format"))
    names_a_file |= name.ends_with('.' + plugin->id);
  const auto folder = std::ranges::find_if(targets, &Target::writes_folders);
  if (names_a_file || folder == targets.end())
    sdk::fail(Status::kCannotLoad, "no plugin writes ", path, ": ", registry.describe_installed("format"));
  if (is_no_folder_name(path, targets)) {
    std::vector<std::string_view> extensions(targets.size());
    std::ranges::transform(targets, extensions.begin(), &Target::extension);
    sdk::fail(Status::kBadArgument, path, ": the output's name must end in one of ", sdk::join(extensions),
              ", or in a slash for a Hugging Face folder");
  }
  folder->folder_ = true;
  return *folder;
}

Target Target::for_format(const core::Registry& registry, std::string_view id) {
  std::vector<std::string> known;
  for (const Target& target : all(registry)) {
    if (target.format_ == id) return target;
    known.push_back(target.format_);
  }
  sdk::fail(Status::kBadArgument, "unknown format '", id, "'; these can be written: ", sdk::join(known));
}

std::string_view Target::extension() const { return view(sdk::complete(writer_).extension); }

std::vector<std::string> Target::dialects() const {
  std::istringstream words{std::string(view(sdk::complete(writer_).dialects))};
  std::vector<std::string> dialects;
  for (std::string word; words >> word;) dialects.push_back(word);
  if (dialects.empty()) sdk::fail(Status::kCannotLoad, "the format plugin '", format_, "' names no dialect");
  return dialects;
}

std::string_view Target::readers() const {
  return view(folder_ ? sdk::complete(writer_).folder_readers : sdk::complete(writer_).file_readers);
}

bool Target::writes_folders() const { return sdk::complete(writer_).folder_readers.size != 0; }

bool Target::is_portable(const sdk::TensorType& type) const {
  return sdk::complete(writer_).is_portable(sdk::to_abi(type.name)) != 0;
}

std::vector<std::string> Target::obstacles(const sdk::Container& container) const {
  std::vector<std::string> sentences;
  aprh_text_sink sink = {&sentences, [](void* list, aprh_str sentence) {
                           sdk::unwrap<std::vector<std::string>>(list).emplace_back(view(sentence));
                         }};
  if (const auto find = sdk::complete(writer_).obstacles)
    sdk::call(find, sdk::AbiContainer(container).get(), &sink);
  return sentences;
}

void Target::write(const sdk::Container& container, Destination& destination,
                   const std::function<sdk::Metadata()>& final_metadata) const {
  Sink sink{destination, final_metadata};
  const aprh_format_output output = {
      .struct_size = sizeof output,
      .is_folder = folder_,
      .context = &sink,
      .write =
          [](void* context, aprh_str file, uint64_t offset, aprh_str bytes, aprh_error* error) {
            return sdk::guard(error, [&] {
              sdk::unwrap<Sink>(context).destination.write(view(file), offset, view(bytes));
            });
          },
      .final_metadata =
          [](void* context, const aprh_entry** entries, uint64_t* count, aprh_error* error) {
            return sdk::guard(error, [&] {
              Sink& self = sdk::unwrap<Sink>(context);
              self.metadata = self.final_metadata();
              self.entries = self.metadata.to_abi();
              *entries = self.entries.data();
              *count = self.entries.size();
            });
          },
  };
  sdk::call(sdk::complete(writer_).write, sdk::AbiContainer(container).get(), &output);
}

bool check_format_checksums(const core::Registry& registry, const core::ModelFile& file) {
  uint32_t checked = 0;
  for (const core::PluginManifest* plugin : registry.of_kind("format")) {
    if (plugin->id != file.format) continue;
    if (const auto check = load_format(*plugin).check) sdk::call(check, sdk::to_abi(file.path), &checked);
  }
  return checked != 0;
}

}  // namespace aprhost::convert

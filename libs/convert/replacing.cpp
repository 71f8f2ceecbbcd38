#include "libs/convert/replacing.hpp"

#include <filesystem>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/mapped_file.hpp"
#include "aprhost/sdk/model_files.hpp"
#include "libs/convert/model_card.hpp"
#include "libs/tokenizer/reading.hpp"

namespace aprhost::convert {
namespace {

namespace fs = std::filesystem;
using sdk::fail;
using sdk::Status;

bool is_shard(const fs::path& path) { return path.filename().string().find("-of-") != std::string::npos; }

}  // namespace

void require_source_elsewhere(const std::string& source, const std::string& output) {
  std::error_code absent;
  const auto same = [&](const fs::path& a, const fs::path& b) { return fs::equivalent(a, b, absent); };
  const auto folder_of = [](const fs::path& path) { return fs::absolute(path).parent_path(); };
  // In the source's folder, such a file would replace its weights or be read in their place.
  const bool usual_name =
      fs::path(output).filename().string().starts_with("model") && output.ends_with(".safetensors");
  const bool among_shards = same(folder_of(source), folder_of(output)) &&
                            (source.ends_with(".index.json") ? usual_name || is_shard(output)
                                                             : is_shard(source) && is_shard(output));
  if (same(source, output) || same(folder_of(source), output) || among_shards ||
      (usual_name && same(source, folder_of(output)))) {
    fail(Status::kCheckFailed, "the source lies there; convert to another name");
  }
}

void require_only_a_model(const core::Registry& registry, const std::string& folder,
                          const sdk::Container& coming) {
  if (!fs::is_directory(folder) || fs::is_empty(folder)) return;
  sdk::Container present;
  try {
    present = core::ModelFile::open(registry, folder).container;
  } catch (const sdk::Error&) {
    present = coming;  // A damaged model is replaced if its files have the names that the new one's will.
  }
  bool has_model = tokenizer::has_tokenizer(present);
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    const std::string name = entry.path().lexically_relative(folder);
    const bool weights = name == "model.safetensors" || name == "model.safetensors.index.json" ||
                         (name.starts_with("model-") && is_shard(name) && name.ends_with(".safetensors"));
    has_model |= weights;
    // A card that was only made from the model's keys goes with it.
    if (name == kCardName && entry.is_regular_file() &&
        sdk::MappedFile::open(entry.path())->content() == make_card(present.metadata)) {
      continue;
    }
    if (entry.is_directory() ? name + '/' != sdk::kChatTemplateFolder
                             : !weights && present.find_asset(name) == nullptr) {
      fail(Status::kCheckFailed, "replacing the folder would remove '", name,
           "', which is not part of a model");
    }
  }
  if (!has_model) fail(Status::kCheckFailed, "the folder holds files, but no model to replace");
}

}  // namespace aprhost::convert

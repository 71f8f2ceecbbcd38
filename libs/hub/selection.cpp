#include "libs/hub/selection.hpp"

#include <algorithm>
#include <optional>
#include <span>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/mapped_file.hpp"
#include "aprhost/sdk/model_files.hpp"
#include "libs/hub/gguf_names.hpp"

namespace aprhost::hub {
namespace {

using sdk::fail;
using sdk::Status;
using Names = std::vector<std::string>;

// Without a type, the first of these that the repository has.
constexpr std::string_view kDefaultType = "Q4_K_M";
constexpr std::string_view kOtherDefaultTypes[] = {"Q8_0", "Q4_K_XL", "Q4_0"};
constexpr std::string_view kIndexSuffix = ".safetensors.index.json";
constexpr std::string_view kAdapterFiles[] = {"adapter_config.json", "adapter_model.safetensors"};
constexpr size_t kMaxNamesShown = 40;

// With its slash; empty at the top.
std::string folder_of(const std::string& name) { return name.substr(0, name.rfind('/') + 1); }

std::string show(const Names& names) {
  if (names.size() <= kMaxNamesShown) return sdk::join(names);
  return sdk::concat(sdk::join(Names(names.begin(), names.begin() + kMaxNamesShown)), " and ",
                     names.size() - kMaxNamesShown, " more");
}

class Selector {
 public:
  Selector(const Catalog& catalog, bool weights) : catalog_(catalog), weights_(weights) {}

  Selection named(const std::string& name) const {
    const auto inside = catalog_.names.lower_bound(name + '/');
    if (inside != catalog_.names.end() && inside->starts_with(name + '/')) return folder(name + '/');
    if (has(name)) return file(name);
    if (catalog_.probe && has(name + "/config.json")) return folder(name + '/');
    const Names models = gguf_models("");
    fail(Status::kNotOnHub, "there is no file '", name, "'", models.empty() ? "" : "; the GGUF files are ",
         show(models));
  }

  Selection folder(const std::string& prefix) const {
    const bool any_gguf = !gguf_models(prefix).empty();
    // A tokenizer is taken from the same files as the model would be.
    if (!weights_ && !any_gguf && !vocabulary(prefix).empty()) return without_weights(prefix);
    for (const std::string_view usual : {"model.safetensors", "model.safetensors.index.json"}) {
      if (!has(sdk::concat(prefix, usual))) continue;
      // An index without weights is a leftover of the conversion to GGUF.
      if (any_gguf && !catalog_.probe && ending_in(prefix, ".safetensors").empty()) break;
      Selection selection = file(sdk::concat(prefix, usual));
      selection.model = prefix.substr(0, prefix.size() - 1);
      return selection;
    }
    if (any_gguf) return of_type(prefix, "");
    for (const std::string_view suffix :
         std::initializer_list<std::string_view>{kIndexSuffix, ".safetensors", ".apr"}) {
      const Names found = ending_in(prefix, suffix);
      if (!found.empty() && !catalog_.probe) return file(only(found));
    }
    require_listing();
    fail(Status::kNotOnHub, "there is no SafeTensors, GGUF or APR model here, only ",
         show({catalog_.names.begin(), catalog_.names.end()}));
  }

  Selection of_type(const std::string& prefix, const std::string& type) const {
    const Names models = gguf_models(prefix);
    const std::string_view wanted = type.empty() ? kDefaultType : type;
    if (const Names matches = with_type(models, wanted); !matches.empty()) return file(only(matches));
    require_listing();
    if (type.empty() && models.size() == 1) return file(models[0]);
    for (const std::string_view other : kOtherDefaultTypes) {
      const Names matches = with_type(models, other);
      if (type.empty() && matches.size() == 1) return file(matches[0]);
    }
    if (models.empty()) fail(Status::kNotOnHub, "there are no GGUF files to pick ", wanted, " from");
    fail(Status::kNotOnHub, "there is no ", wanted, " file; pick another with :TYPE or /FILE from ",
         show(models));
  }

 private:
  bool has(const std::string& name) const {
    return catalog_.names.contains(name) || (catalog_.probe && catalog_.probe(name));
  }

  void require_listing() const {
    if (!catalog_.probe) return;
    fail(Status::kNotOnHub, "this hub does not list the repository's files, so name one: hf://ORG/REPO/FILE");
  }

  static std::string only(const Names& names) {
    if (names.size() > 1) fail(Status::kBadArgument, "several files fit; name one with /FILE: ", show(names));
    return names[0];
  }

  // Directly in the folder.
  Names ending_in(const std::string& prefix, std::string_view suffix) const {
    Names found;
    for (const std::string& name : catalog_.names) {
      if (name.ends_with(suffix) && folder_of(name) == prefix) found.push_back(name);
    }
    return found;
  }

  // In or below the folder.
  Names gguf_models(const std::string& prefix) const {
    std::set<std::string> names = catalog_.names;
    std::erase_if(names, [&](const std::string& name) { return !name.starts_with(prefix); });
    return hub::gguf_models(names);
  }

  void add_present(Names& found, const std::string& prefix, std::span<const std::string_view> names) const {
    for (const std::string_view name : names) {
      if (has(sdk::concat(prefix, name))) found.push_back(sdk::concat(prefix, name));
    }
  }

  Names vocabulary(const std::string& prefix) const {
    Names found;
    add_present(found, prefix, {&sdk::kTokenizerFile, 1});
    add_present(found, prefix, sdk::kOlderVocabularyFiles);
    for (std::string& name : ending_in(prefix, sdk::kRankFileSuffix)) found.push_back(std::move(name));
    return found;
  }

  Selection without_weights(const std::string& prefix) const {
    Selection selection{prefix.substr(0, prefix.size() - 1), vocabulary(prefix), prefix};
    for (std::string& name : ending_in(sdk::concat(prefix, sdk::kChatTemplateFolder), ".jinja")) {
      selection.files.push_back(std::move(name));
    }
    add_present(selection.files, prefix, sdk::kNetworkFiles);
    add_present(selection.files, prefix, sdk::kTokenizerSettingFiles);
    return selection;
  }

  std::set<std::string> shards(const std::string& index) const {
    const std::string path = catalog_.open(index);
    const sdk::Json document =
        sdk::with_subject(index, [&] { return sdk::parse_json(sdk::MappedFile::open(path)->content()); });
    if (!document.contains("weight_map") || !document["weight_map"].is_object()) {
      fail(Status::kMalformed, index, " has no weight_map");
    }
    std::set<std::string> names;
    for (const sdk::Json& shard : document["weight_map"]) {
      if (!shard.is_string() || !is_safe_name(shard.get<std::string>())) {
        fail(Status::kMalformed, index, " names the shard ", shard.dump(),
             ", which is not a file of its folder");
      }
      names.insert(folder_of(index) + shard.get<std::string>());
    }
    return names;
  }

  Selection file(const std::string& name) const {
    if (const auto split = Split::of(name)) {
      Selection selection{split->part(1)};
      for (int number = 1; number <= split->count; ++number) selection.files.push_back(split->part(number));
      return selection;
    }
    if (!name.ends_with(".safetensors") && !name.ends_with(kIndexSuffix)) return {name, {name}};

    Selection selection = without_weights(folder_of(name));
    // With no tokenizer beside it, the file may carry its own.
    if (!weights_ && !vocabulary(folder_of(name)).empty()) return selection;
    // Opening the model points out an adapter, which the user may then apply.
    if (has(sdk::concat(selection.folder, kAdapterFiles[0])))
      add_present(selection.files, selection.folder, kAdapterFiles);
    std::erase(selection.files, name);
    if (name.ends_with(kIndexSuffix)) {
      for (const std::string& shard : shards(name)) selection.files.push_back(shard);
    }
    selection.files.push_back(name);
    selection.model = name;
    return selection;
  }

  const Catalog& catalog_;
  bool weights_;
};

}  // namespace

Selection select_files(const Reference& reference, bool weights, const Catalog& catalog) {
  const Selector selector(catalog, weights);
  if (!reference.file.empty()) return selector.named(reference.file);
  return reference.type.empty() ? selector.folder("") : selector.of_type("", reference.type);
}

bool is_adapter_file(const std::string& name) {
  return std::ranges::count(kAdapterFiles, name.substr(folder_of(name).size())) != 0;
}

bool is_superseded(const std::string& name, const std::set<std::string>& names) {
  const std::string folder = folder_of(name);
  const std::string file = name.substr(folder.size());
  return sdk::is_vocabulary_file(file) && file != sdk::kTokenizerFile &&
         names.contains(sdk::concat(folder, sdk::kTokenizerFile));
}

}  // namespace aprhost::hub

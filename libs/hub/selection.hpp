// Which files of a repository make up the model that a reference names.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "libs/hub/reference.hpp"

namespace aprhost::hub {

// What can be learnt about one commit, from the hub or from the cache.
struct Catalog {
  std::set<std::string> names;
  // Set if `names` may lack some files: says whether one of those exists.
  std::function<bool(const std::string& name)> probe;
  // The path of a file's content.
  std::function<std::string(const std::string& name)> open;
};

struct Selection {
  std::string model;  // The file or folder to open; empty for the top folder.
  // An index comes after its shards.
  std::vector<std::string> files;
  std::string folder;  // Where config.json and the tokenizer's files lie: empty, or with its slash.
};

// Throws kNotOnHub if there is no such model, and kBadArgument if there are several.
Selection select_files(const Reference& reference, bool weights, const Catalog& catalog);

inline bool is_weight_file(std::string_view name) {
  return name.ends_with(".gguf") || name.ends_with(".safetensors");
}

bool is_adapter_file(const std::string& name);

// Whether the file only repeats, in an older form, what a tokenizer.json among `names` says.
bool is_superseded(const std::string& name, const std::set<std::string>& names);

}  // namespace aprhost::hub

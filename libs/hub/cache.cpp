#include "libs/hub/cache.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "aprhost/sdk/file_draft.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/mapped_file.hpp"
#include "libs/hub/files.hpp"
#include "libs/hub/reference.hpp"

namespace aprhost::hub {
namespace {

namespace fs = std::filesystem;

void write_text(const fs::path& path, std::string_view text) {
  replace_entry(path, [&](const fs::path& temporary) {
    sdk::replace_file(temporary, text);
    return std::error_code();
  });
}

// A record only saves requests, so a cache that may only be read does without it.
void record(const std::string& path, std::string_view text) {
  try {
    write_text(path, text);
  } catch (const sdk::Error& error) {
    sdk::debug(error.what());
  }
}

// huggingface_hub, too, takes a damaged record for none.
std::optional<std::set<std::string>> read_tree(const std::string& path) {
  try {
    const sdk::Json tree = sdk::parse_json(sdk::MappedFile::open(path)->content());
    if (tree.at("format_version") != 1) return std::nullopt;
    std::set<std::string> names;
    for (const auto& entry : tree.at("files").items()) {
      if (is_safe_name(entry.key())) names.insert(entry.key());
    }
    return names;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace

Cache::Cache(const std::string& root, const std::string& repository) {
  std::string name = "models--" + repository;
  name.replace(name.find('/'), 1, "--");
  folder_ = fs::path(root) / name;
  locks_ = fs::path(root) / ".locks" / name;
}

std::string Cache::blob_path(const std::string& hash) const { return sdk::concat(folder_, "/blobs/", hash); }

std::string Cache::lock_path(const std::string& hash) const {
  return sdk::concat(locks_, '/', hash, ".lock");
}

std::string Cache::file_path(const std::string& commit, const std::string& name) const {
  return sdk::concat(folder_, "/snapshots/", commit, name.empty() ? "" : "/", name);
}

std::optional<std::string> Cache::commit_of(const std::string& revision) const {
  if (is_commit(revision)) return revision;
  std::string commit;
  std::ifstream(folder_ + "/refs/" + revision) >> commit;
  return is_commit(commit) ? std::optional(commit) : std::nullopt;
}

std::set<std::string> Cache::stored_files(const std::string& commit) const {
  const std::string snapshot = file_path(commit, "");
  std::set<std::string> names;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(snapshot, absent)) {
    if (entry.is_regular_file(absent)) names.insert(entry.path().string().substr(snapshot.size() + 1));
  }
  return names;
}

std::optional<std::set<std::string>> Cache::listing(const std::string& commit) const {
  std::set<std::string> names;
  std::ifstream lines(folder_ + "/.aprhost/" + commit);
  for (std::string name; getline(lines, name);) {
    if (is_safe_name(name)) names.insert(name);
  }
  return names.empty() ? read_tree(sdk::concat(folder_, "/trees/", commit, ".json")) : names;
}

bool Cache::is_known_absent(const std::string& commit, const std::string& name) const {
  std::error_code ignored;
  return fs::is_regular_file(absence_path(commit, name), ignored);
}

void Cache::prepare() const {
  make_folder(folder_ + "/blobs");
  make_folder(folder_ + "/snapshots");
  std::error_code ignored;  // Downloads do not depend on their locks.
  fs::create_directories(locks_, ignored);
}

bool Cache::link(const std::string& commit, const std::string& name, const std::string& hash) const {
  const fs::path path = file_path(commit, name);
  const fs::path target = fs::path(blob_path(hash)).lexically_relative(path.parent_path());
  try {
    replace_entry(path, [&](const fs::path& temporary) {
      std::error_code error;
      fs::create_symlink(target, temporary, error);
      return error;
    });
    return true;
  } catch (const sdk::Error& error) {
    sdk::debug(error.what());
    return false;
  }
}

void Cache::put(const std::string& commit, const std::string& name, const std::string& source,
                bool move) const {
  const fs::path path = file_path(commit, name);
  std::error_code error;
  make_folder(path.parent_path());
  if (move) fs::rename(source, path, error);
  // Another process may have moved it there.
  if (!fs::exists(source, error) && fs::exists(path, error)) return;
  replace_entry(path, [&](const fs::path& temporary) {
    fs::copy_file(source, temporary, error);
    return error;
  });
}

void Cache::record_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) != commit && !is_commit(revision))
    write_text(folder_ + "/refs/" + revision, commit);
}

void Cache::record_listing(const std::string& commit, const std::set<std::string>& names) const {
  // Without this folder, huggingface_hub takes the repository's for damaged.
  std::error_code ignored;
  fs::create_directories(folder_ + "/snapshots", ignored);
  record(folder_ + "/.aprhost/" + commit, sdk::join(names, "\n") + '\n');
}

void Cache::record_absent(const std::string& commit, const std::string& name) const {
  record(absence_path(commit, name), "");
}

void Cache::forget_absence(const std::string& commit, const std::string& name) const {
  std::error_code ignored;
  fs::remove(absence_path(commit, name), ignored);
}

std::string Cache::absence_path(const std::string& commit, const std::string& name) const {
  return sdk::concat(folder_, "/.no_exist/", commit, '/', name);
}

}  // namespace aprhost::hub

// A file is named by a hash of its key. Its first line has a hash of the key and of the content, which
// follows.
#include "aprhost/sdk/cache_file.hpp"

#include <chrono>
#include <cstdlib>
#include <filesystem>

#include "aprhost/sdk/file_draft.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/mapped_file.hpp"

namespace aprhost::sdk {
namespace {

namespace fs = std::filesystem;

// Each update of a driver or of the system leaves files that nobody reads again.
constexpr std::chrono::days kLife(90);

// A standard library that hashes in another way only misses the files.
std::string hash_of(std::string_view bytes) { return concat(std::hash<std::string_view>()(bytes)); }

std::string first_line(const std::string& key, std::string_view content) {
  return hash_of(hash_of(content) + key) + '\n';
}

std::string cache_home() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && *cache == '/') return cache;
  const char* home = std::getenv("HOME");
  return home != nullptr && *home != 0 ? concat(home, "/.cache") : "";
}

void remove_old_files(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; !error && file != end; file.increment(error)) {
    if (file->path().filename().native().find_first_not_of("0123456789") != std::string::npos) continue;
    std::error_code gone;
    const fs::file_time_type written = file->last_write_time(gone);
    if (!gone && written < fs::file_time_type::clock::now() - kLife) fs::remove(file->path(), gone);
  }
}

}  // namespace

CacheFile::CacheFile(std::string_view folder, std::string key) : key_(std::move(key)), path_(cache_home()) {
  if (!path_.empty()) path_ += concat("/aprhost/", folder, '/', hash_of(key_));
}

std::optional<std::string> CacheFile::read() const {
  std::error_code ignored;
  if (!fs::exists(path_, ignored)) return std::nullopt;
  try {
    const auto file = MappedFile::open(path_);
    std::string whole(file->size(), '\0');
    file->read(0, std::as_writable_bytes(std::span(whole)));
    std::string content = whole.substr(whole.find('\n') + 1);
    if (whole.starts_with(first_line(key_, content))) return content;
    debug("ignored the damaged ", path_);
  } catch (const Error& error) {
    debug(error.what());
  }
  return std::nullopt;
}

bool CacheFile::write(std::string_view content) const {
  if (path_.empty()) return false;
  const fs::path folder = fs::path(path_).parent_path();
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  remove_old_files(folder);
  try {
    replace_file(path_, concat(first_line(key_, content), content));
    return true;
  } catch (const Error& error) {
    debug(error.what());
    return false;
  }
}

}  // namespace aprhost::sdk

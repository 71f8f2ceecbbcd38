#include "libs/hub/preview.hpp"

#include <cstdlib>
#include <fstream>

#include "aprhost/sdk/error.hpp"
#include "libs/hub/files.hpp"

namespace aprhost::hub {

namespace fs = std::filesystem;

Preview::Preview(Remote& remote, const Selection& selection, std::map<std::string, std::string> stored,
                 std::vector<RemoteFile> missing)
    : remote_(remote), selection_(selection), stored_(std::move(stored)), missing_(std::move(missing)) {}

Preview::~Preview() {
  std::error_code ignored;
  if (!root_.empty()) fs::remove_all(root_, ignored);
}

uint64_t Preview::missing_bytes() const {
  uint64_t bytes = 0;
  for (const RemoteFile& file : missing_) bytes += file.size.value_or(0);
  return bytes;
}

fs::path Preview::place(const std::string& name) {
  if (root_.empty()) {
    std::error_code error;
    std::string root = fs::temp_directory_path(error) / "aprhost-preview-XXXXXX";
    if (!error && ::mkdtemp(root.data()) == nullptr) error.assign(errno, std::generic_category());
    check_written(error, root);
    root_ = root;
  }
  fs::path path = fs::path(root_) / name;
  make_folder(path.parent_path());
  return path;
}

void Preview::link(const std::string& name) {
  const fs::path path = place(name);
  std::error_code error;
  if (!fs::is_symlink(path, error)) fs::create_symlink(fs::absolute(stored_.at(name)), path, error);
  check_written(error, path);
}

std::optional<std::string> Preview::settings() {
  const std::string name = selection_.folder + "config.json";
  // A file that is named may carry its own.
  if (!stored_.contains(name) || is_weight_file(selection_.model)) return std::nullopt;
  link(name);
  return place(selection_.folder);
}

bool Preview::extend(const RemoteFile& file, uint64_t start, uint64_t end) {
  if (!file.size) return false;
  const fs::path path = place(file.name);
  std::ofstream out(path, start == 0 ? std::ios::out : std::ios::in | std::ios::out);
  const bool whole =
      remote_.download(file, start, std::min(end, *file.size), [&](uint64_t at, std::string_view bytes) {
        out.seekp(static_cast<std::streamoff>(at)).write(bytes.data(), std::ssize(bytes));
      });
  std::error_code error = std::make_error_code(std::errc::io_error);
  if (out.flush()) fs::resize_file(path, *file.size, error);
  check_written(error, path);
  return whole;
}

std::optional<std::string> Preview::more_headers() {
  const uint64_t start = header_bytes_;
  if (start >= std::min(kMaxHeaderBytes, missing_.front().size.value_or(0))) return std::nullopt;
  header_bytes_ = std::max(kFirstHeaderBytes, 4 * start);
  for (const auto& file : stored_) link(file.first);
  // Only a model's first file has a vocabulary, and so a long header.
  for (size_t i = 0; i < (start == 0 ? missing_.size() : 1); ++i) {
    if (!extend(missing_[i], start, header_bytes_)) return std::nullopt;
  }
  return place(selection_.model);
}

std::string Preview::without_folder(std::string message) const {
  for (const std::string& folder : {root_ + "/: ", root_ + '/'}) {
    for (size_t at = 0; !root_.empty() && (at = message.find(folder)) != std::string::npos;)
      message.erase(at, folder.size());
  }
  return message;
}

}  // namespace aprhost::hub

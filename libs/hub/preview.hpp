// A stand-in for a model whose weights have not been downloaded, which the format plugins can open.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "libs/hub/remote.hpp"
#include "libs/hub/selection.hpp"

namespace aprhost::hub {

// It lies in a temporary folder, and goes with this object. Failures to write there throw kIoError.
class Preview {
 public:
  static constexpr uint64_t kFirstHeaderBytes = 512 << 10;
  static constexpr uint64_t kMaxHeaderBytes = 32 << 20;

  // `stored` has the paths of the files that are at hand, by their names. `missing` are the other weights.
  Preview(Remote& remote, const Selection& selection, std::map<std::string, std::string> stored,
          std::vector<RemoteFile> missing);
  Preview(const Preview&) = delete;
  Preview& operator=(const Preview&) = delete;
  ~Preview();

  uint64_t missing_bytes() const;
  // A folder with nothing but the model's config.json, if that holds its settings.
  std::optional<std::string> settings();
  // The model, with weight files that have their full size but hold only their first bytes. A header does not
  // always state its length, so each call downloads more, and the result is empty when it cannot.
  std::optional<std::string> more_headers();
  // `message` without the temporary folder's name.
  std::string without_folder(std::string message) const;

 private:
  std::filesystem::path place(const std::string& name);
  void link(const std::string& name);
  bool extend(const RemoteFile& file, uint64_t start, uint64_t end);

  Remote& remote_;
  const Selection& selection_;
  std::map<std::string, std::string> stored_;
  std::vector<RemoteFile> missing_;
  std::string root_;  // Empty until it is needed.
  uint64_t header_bytes_ = 0;
};

}  // namespace aprhost::hub

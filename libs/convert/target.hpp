// The format that a conversion writes.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "aprhost/abi/format.h"
#include "core/model_file.hpp"

namespace aprhost::convert {

class Destination;

class Target {
 public:
  // By the path's extension. A path without one, or with a slash at its end, is a folder. Throws kBadArgument
  // for an extension that no format has.
  static Target for_path(const core::Registry& registry, const std::string& path);
  // A single file of the plugin with this id. Throws kBadArgument.
  static Target for_format(const core::Registry& registry, std::string_view id);

  const std::string& format() const { return format_; }
  bool is_folder() const { return folder_; }
  bool writes_folders() const;
  std::string_view extension() const;
  std::vector<std::string> dialects() const;  // The preferred one first.
  std::string_view readers() const;           // The other programs that read it, in words.
  bool is_portable(const sdk::TensorType& type) const;
  // Why else those programs could not use this container, as the format sees it.
  std::vector<std::string> obstacles(const sdk::Container& container) const;

  // See aprh_format_output for `final_metadata`.
  void write(const sdk::Container& container, Destination& destination,
             const std::function<sdk::Metadata()>& final_metadata) const;

 private:
  Target(std::string format, const aprh_format_writer* writer)
      : format_(std::move(format)), writer_(writer) {}
  static std::vector<Target> all(const core::Registry& registry);

  std::string format_;
  const aprh_format_writer* writer_;
  bool folder_ = false;
};

// Compares the file with its format's own checksums, and throws kCheckFailed. Returns false if it has none.
bool check_format_checksums(const core::Registry& registry, const core::ModelFile& file);

}  // namespace aprhost::convert

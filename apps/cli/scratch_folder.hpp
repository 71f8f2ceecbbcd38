// A fresh folder inside another, removed with all that it holds, also when a signal ends the program.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "apps/cli/signals.hpp"
#include "aprhost/sdk/error.hpp"

namespace aprhost::app {

class ScratchFolder {
 public:
  explicit ScratchFolder(const std::filesystem::path& parent) : path_(parent / "aprhost-scratch-XXXXXX") {
    std::filesystem::create_directories(parent);
    if (::mkdtemp(path_.data()) == nullptr) {
      sdk::fail(sdk::Status::kIoError, parent.string(), ": ", std::generic_category().message(errno));
    }
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

 private:
  CleanStop stop_;
  std::string path_;
};

}  // namespace aprhost::app

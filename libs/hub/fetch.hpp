// Turns a reference into a path, downloading what the cache lacks.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "libs/hub/reference.hpp"
#include "libs/hub/settings.hpp"

namespace aprhost::hub {

class Preview;

// Called often, on the calling thread.
using Progress = std::function<void(const std::string& label, uint64_t done_bytes, uint64_t total_bytes)>;

struct FetchOptions {
  // Without them, only the tokenizer and settings, unless one file holds everything.
  bool weights = true;
  // Asks the hub where the revision is now, and hashes the cached files again.
  bool refresh = false;
  // Also fetches README.md, if it can.
  bool card = false;
  // False if the weights will be used without an adapter that lies beside them.
  bool adapter = true;
  // False if the model can be used without its own chat template, should that be out of reach.
  bool needs_template = true;
  Progress progress = [](const std::string&, uint64_t, uint64_t) {};
  // Called before any weights are downloaded. It throws to prevent that.
  std::function<void(Preview& preview)> judge;
};

struct Fetched {
  std::string path;  // The file or folder to open.
  std::string commit;
  std::vector<std::string> files;       // By their names in the repository.
  std::vector<std::string> downloaded;  // Those that the cache did not hold.
};

// Touches no network if the cache is known to hold all that is needed. Several processes may share a cache.
Fetched fetch(const Settings& settings, const Reference& reference, const FetchOptions& options = {});

}  // namespace aprhost::hub

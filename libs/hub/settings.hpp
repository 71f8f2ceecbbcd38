// How to reach the hub, and where its files are kept.
#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace aprhost::hub {

struct Settings {
  // From the variables that huggingface_hub reads, with its defaults. Throws kBadArgument for a bad value.
  static Settings from_environment();

  // HF_TOKEN, else the content of the token file; empty if there is neither. Only a request reads it.
  std::string read_token() const;

  std::string endpoint;  // With no slash at the end.
  std::string cache;
  std::string token;
  std::string token_file;
  bool offline = false;
  bool progress_bars = true;
  // The longest silence before an answer about a file, and during a download.
  std::chrono::seconds metadata_timeout{10};
  std::chrono::seconds download_timeout{10};
  std::vector<std::string> certificate_files;  // If there are any, they replace the system's bundle.
  std::string certificate_folder;
  std::string http_proxy;  // HTTP_PROXY, the one proxy variable that libcurl does not read itself.
};

}  // namespace aprhost::hub

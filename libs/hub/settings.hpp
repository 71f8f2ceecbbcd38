// How to reach the hub, and where its files are kept.
#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

namespace aprhost::hub {

constexpr std::string_view kPublicHub = "https://huggingface.co";

// HF_ENDPOINT, or else the public hub, with no slash at the end.
std::string endpoint_from_environment();

struct Settings {
  // From the variables that huggingface_hub reads, with its defaults. Throws kBadArgument for a bad value.
  static Settings from_environment();

  std::string endpoint;  // With no slash at the end.
  std::string cache;
  std::string token;
  std::string token_file;
  std::string oauth_client;  // That the token of a login was issued to.
  bool offline = false;
  bool symlinks = true;
  bool progress_bars = true;
  // The longest silence before an answer about a file, and during a download.
  std::chrono::seconds metadata_timeout{10};
  std::chrono::seconds download_timeout{10};
  std::vector<std::string> certificate_files;  // If there are any, they replace the system's bundle.
  std::string certificate_folder;
  std::string http_proxy;  // HTTP_PROXY, the one proxy variable that libcurl does not read itself.
};

}  // namespace aprhost::hub

// What a model needs of a tokenizer plugin. The host derives it; a file may state any part of it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace aprhost::core {

// An empty field is one that is not stated.
struct ModelManifest {
  // Throws, naming the file, if it is malformed or has an unknown key.
  static ModelManifest read(const std::string& path);

  // `read` accepts the result.
  std::string to_toml() const;
  // Throws kCheckFailed if `stated` gives a field another value than this manifest does.
  void require_agreement(const ModelManifest& stated) const;

  std::string architecture;
  std::map<std::string, int64_t> sizes;

  std::string algorithm;
  std::string fingerprint;
  std::string pre;      // The name of a known normalizer and pre-tokenizer.
  std::string pattern;  // In place of `pre`: the one regular expression that splits the text.
  std::string plugin;   // The only plugin that may serve.
  std::vector<std::string> steps;
  std::map<std::string, std::string> special_tokens;  // Text by role.
  std::map<std::string, int64_t> added_tokens;        // Ids by text, of special tokens that the files lack.
};

}  // namespace aprhost::core

// The name of a model on the hub: [hf://]ORG/REPO[@REVISION][:TYPE][/FILE], or the address of its web page.
#pragma once

#include <string>
#include <string_view>

namespace aprhost::hub {

struct Reference {
  // Whether `text` means the hub. Without a scheme it does only if it is no local path, and no slip of one.
  static bool is_one(std::string_view text);
  // Throws kBadArgument. Every part of the result is safe to use in a path.
  static Reference parse(std::string_view text);

  std::string repository;  // "ORG/REPO"
  std::string revision = "main";
  std::string type;  // Picks one of several GGUF files; may be empty.
  std::string file;  // A file or folder of the repository; may be empty.
};

// Whether `text` starts with hf://, https:// or http://.
bool has_scheme(std::string_view text);

// A reference as it may be shown: a pasted address can hold a password, or a signature in its query.
std::string without_secrets(std::string_view text);

// Whether `name`, put after a folder, stays below that folder and holds no control character.
bool is_safe_name(std::string_view name);

// Whether `text` is exactly this many lower-case hexadecimal digits.
bool is_hex(std::string_view text, size_t digit_count);
inline bool is_commit(std::string_view text) { return is_hex(text, 40); }

}  // namespace aprhost::hub

// What the names of GGUF files say about them.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace aprhost::hub {

// Runs of letters and digits, in lower case.
std::vector<std::string> words_of(std::string_view name);

// STEM-00002-of-00003.gguf
struct Split {
  static std::optional<Split> of(const std::string& name);
  std::string part(int number) const;

  std::string stem;
  int count;
};

// Whether the name alone shows a file that goes with a model: a drafter, a projector or an importance matrix.
bool is_accessory(const std::string& name);

// One name for each GGUF model among `names`. Of one that is there both whole and split, the whole.
std::vector<std::string> gguf_models(const std::set<std::string>& names);

// Those with the type in their name or folder, in any letter case. A plain file goes before its variants.
std::vector<std::string> with_type(std::vector<std::string> models, std::string_view type);

}  // namespace aprhost::hub

#include "libs/hub/gguf_names.hpp"

#include <algorithm>
#include <cctype>
#include <span>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::hub {
namespace {

// A name that starts with one of these is a drafter's. Further on, the word may also be part of a model's
// name.
constexpr std::string_view kDrafterWords[] = {"mtp", "eagle3", "dflash", "dspark", "draft", "drafter"};
constexpr std::string_view kAdapterWords[] = {"lora", "adapter", "projector"};
// These mark another way to make a file of the same type.
constexpr std::string_view kVariantWords[] = {"ud", "i", "i1", "imat", "imatrix"};

// q4, iq2, tq1
bool is_quantized_type(std::string_view word) {
  if (word.starts_with("iq") || word.starts_with("tq")) word.remove_prefix(1);
  return word.size() == 2 && word[0] == 'q' && word[1] >= '1' && word[1] <= '8';
}

// Leaves out the names with one of `words`, unless all have one.
void prefer_without(std::vector<std::string>& names, std::span<const std::string_view> words) {
  const auto has_one = [&](const std::string& name) {
    const std::vector<std::string> own = words_of(name);
    return std::ranges::find_first_of(own, words) != own.end();
  };
  if (!std::ranges::all_of(names, has_one)) std::erase_if(names, has_one);
}

// "Q4_K" is in neither "a-Q4_K_M.gguf" nor "a-IQ4_K.gguf".
bool names_type(const std::string& name, std::string_view type) {
  const std::string text = '/' + sdk::lower_case(name);
  const std::string word = sdk::lower_case(type);
  for (size_t at = text.find(word, 1); at != std::string::npos; at = text.find(word, at + 1)) {
    const unsigned char before = text[at - 1];
    const char after = text[at + word.size()];
    if (std::isalnum(before) == 0 && (after == '.' || after == '-' || after == '/')) return true;
  }
  return false;
}

}  // namespace

std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words(1);
  for (const unsigned char c : name) {
    if (std::isalnum(c) != 0) {
      words.back() += static_cast<char>(std::tolower(c));
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  return words;
}

std::optional<Split> Split::of(const std::string& name) {
  constexpr std::string_view kPattern = "-#####-of-#####.gguf";
  const auto fits = [](unsigned char wanted, unsigned char c) {
    return wanted == '#' ? std::isdigit(c) != 0 : wanted == c;
  };
  if (name.size() < kPattern.size()) return std::nullopt;
  const size_t start = name.size() - kPattern.size();
  if (!std::ranges::equal(kPattern, name.substr(start), fits)) return std::nullopt;
  const int part_count = std::stoi(name.substr(start + 10, 5));
  return part_count == 0 ? std::nullopt : std::optional(Split{name.substr(0, start), part_count});
}

std::string Split::part(int number) const {
  const auto five_digits = [](int value) { return std::to_string(100000 + value).substr(1); };
  return sdk::concat(stem, '-', five_digits(number), "-of-", five_digits(count), ".gguf");
}

bool is_accessory(const std::string& name) {
  const std::string file = sdk::lower_case(name.substr(name.rfind('/') + 1));
  const std::vector<std::string> words = words_of(file);
  // A model may say in its name that an importance matrix went into it.
  const bool matrix =
      file.ends_with(".imatrix.gguf") || words.front() == "imatrix" ||
      (std::ranges::count(words, "imatrix") != 0 && std::ranges::none_of(words, is_quantized_type));
  return matrix || file.find("mmproj") != std::string::npos ||
         std::ranges::count(kDrafterWords, words.front()) != 0;
}

std::vector<std::string> gguf_models(const std::set<std::string>& names) {
  std::set<std::string> found;
  for (const std::string& name : names) {
    const bool hidden = name[name.rfind('/') + 1] == '.';  // As the ._ files of macOS are.
    if (!sdk::lower_case(name).ends_with(".gguf") || hidden || is_accessory(name)) continue;
    const auto split = Split::of(name);
    if (!split || !names.contains(split->stem + ".gguf")) found.insert(split ? split->part(1) : name);
  }
  std::vector<std::string> models(found.begin(), found.end());
  prefer_without(models, kDrafterWords);
  prefer_without(models, kAdapterWords);
  return models;
}

std::vector<std::string> with_type(std::vector<std::string> models, std::string_view type) {
  std::erase_if(models, [&](const std::string& name) { return !names_type(name, type); });
  prefer_without(models, kVariantWords);
  return models;
}

}  // namespace aprhost::hub

#include "apps/cli/suggestions.hpp"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "apps/cli/command_line.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::app {
namespace {

using Names = std::vector<std::string_view>;

struct Synonyms {
  std::string_view ours;    // Empty if nothing here is needed in their place.
  std::string_view theirs;  // With a space on both sides of each.
};

// From llama.cpp, Ollama, vLLM, transformers and apr.
constexpr Synonyms kCommandSynonyms[] = {{"run", " generate complete prompt ask cli "},
                                         {"serve", " server start "},
                                         {"pull", " download get fetch "},
                                         {"list", " ls models "},
                                         {"inspect", " show info "},
                                         {"convert", " quantize quantise import export create "},
                                         {"bench", " benchmark "},
                                         {"qa", " check "},
                                         {"manual", " man "}};
constexpr Synonyms kOptionSynonyms[] = {
    {"temperature", " temp "},
    {"max-tokens", " predict n-predict num-predict max-new-tokens "},
    {"context", " c ctx ctx-size num-ctx max-model-len "},
    {"system", " sys system-prompt "},
    {"system-file", " sysf system-prompt-file "},
    {"seed", " s "},
    {"stop", " r reverse-prompt "},
    {"repeat-penalty", " repetition-penalty "},
    {"json-schema", " j jf json-schema-file "},
    {"gpu", " ngl gpu-layers n-gpu-layers "},
    {"backend", " dev device "},
    {"draft", " md model-draft "},
    {"parallel", " np max-num-seqs "},
    {"model-name", " alias served-model-name "},
    {"chat-template", " chat-template-file "},
    {"raw", " no-cnv no-conversation "},
    {"", " fa flash-attn cnv conversation st single-turn if interactive-first jinja hff hft tb "}};

// Insertions, deletions, changes and exchanges of neighbours.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> before_last;
  std::vector<size_t> last;
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    before_last = std::exchange(last, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], before_last[j - 2] + 1);
    }
  }
  return row.back();
}

std::optional<std::string_view> synonym_of(std::string_view word, std::span<const Synonyms> table) {
  for (const Synonyms& entry : table) {
    if (entry.theirs.find(sdk::concat(' ', word, ' ')) != std::string_view::npos) return entry.ours;
  }
  return std::nullopt;
}

// The synonym; else the nearest names, if they are near; else those that begin with the word.
Names likely_names(std::string_view word, const Names& names, std::span<const Synonyms> table) {
  if (const auto ours = synonym_of(word, table))
    return std::ranges::count(names, *ours) != 0 ? Names{*ours} : Names{};
  Names found;
  for (size_t distance = 0; found.empty() && distance <= std::min<size_t>(word.size() / 3, 2); ++distance) {
    std::ranges::copy_if(names, std::back_inserter(found),
                         [&](std::string_view name) { return edit_distance(word, name) == distance; });
  }
  if (found.empty() && word.size() > 1) {
    std::ranges::copy_if(names, std::back_inserter(found),
                         [&](std::string_view name) { return name.starts_with(word); });
  }
  return found;
}

std::string did_you_mean(const Names& names, std::string_view dashes) {
  if (names.empty()) return "";
  return sdk::concat("; did you mean '", dashes, sdk::join(names, sdk::concat("' or '", dashes)), "'?");
}

// "top-k", of "--Top_K=40" or "--top-k 40".
std::string bare_name(std::string_view word) {
  word.remove_prefix(std::min(word.find_first_not_of('-'), word.size()));
  std::string name = sdk::lower_case(word.substr(0, word.find_first_of("= ")));
  std::ranges::replace(name, '_', '-');
  return name;
}

}  // namespace

std::string suggest_command(std::string_view word) {
  if (word.find_first_of("./:") != std::string_view::npos)
    return sdk::concat("; to run a model, write 'aprhost run ", word, "'");
  Names names = {"help"};
  for (const Command& command : commands()) {
    const std::string_view first = command.name.substr(0, command.name.find(' '));
    if (first != names.back()) names.push_back(first);
  }
  return did_you_mean(likely_names(sdk::lower_case(word), names, kCommandSynonyms), "");
}

std::string suggest_option(std::string_view word, const Options& options) {
  Names names;
  std::ranges::transform(options, std::back_inserter(names), long_name);
  return did_you_mean(likely_names(bare_name(word), names, kOptionSynonyms), "--");
}

bool is_misspelled_long_option(std::string_view word, const Options& options) {
  if (word.size() < 3 || word[0] != '-' || word[1] == '-') return false;
  const std::string name = bare_name(word);
  // Else -hf would ask for help, and succeed.
  return word[1] == 'h' || synonym_of(name, kOptionSynonyms) ||
         std::ranges::count(options, name, long_name) != 0;
}

}  // namespace aprhost::app

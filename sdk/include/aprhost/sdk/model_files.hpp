// The names of the files that lie beside the weights in a Hugging Face folder and belong to the model.
#pragma once

#include <algorithm>
#include <string_view>

namespace aprhost::sdk {

constexpr std::string_view kNetworkFiles[] = {"config.json", "generation_config.json"};
constexpr std::string_view kTokenizerSettingFiles[] = {"tokenizer_config.json", "special_tokens_map.json",
                                                       "added_tokens.json", "chat_template.jinja",
                                                       "chat_template.json"};
constexpr std::string_view kTokenizerFile = "tokenizer.json";
// These say what kTokenizerFile does, in other forms. So does any name with kRankFileSuffix.
constexpr std::string_view kOlderVocabularyFiles[] = {
    "vocab.json", "merges.txt", "vocab.txt", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model",
    "tekken.json"};
constexpr std::string_view kRankFileSuffix = ".tiktoken";
// Holds NAME.jinja.
constexpr std::string_view kChatTemplateFolder = "additional_chat_templates/";

// These take a path from the model's folder, and are false for any that leads out of it.
inline bool is_vocabulary_file(std::string_view name) {
  return name == kTokenizerFile || std::ranges::count(kOlderVocabularyFiles, name) != 0 ||
         (name.ends_with(kRankFileSuffix) && name.find_first_of("/\0", 0, 2) == std::string_view::npos);
}

inline bool is_tokenizer_file(std::string_view name) {
  const bool is_template = name.starts_with(kChatTemplateFolder) && name.ends_with(".jinja") &&
                           name.find_first_of("/\0", kChatTemplateFolder.size(), 2) == std::string_view::npos;
  return is_template || is_vocabulary_file(name) || std::ranges::count(kTokenizerSettingFiles, name) != 0;
}

inline bool is_model_file(std::string_view name) {
  return is_tokenizer_file(name) || std::ranges::count(kNetworkFiles, name) != 0;
}

}  // namespace aprhost::sdk

// Mistral's tekken.json: byte-level BPE by ranks, after a block of control tokens.
#include <algorithm>

#include "aprhost/sdk/cursor.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/tokenizer/json.hpp"
#include "libs/tokenizer/layouts.hpp"
#include "libs/tokenizer/sources.hpp"

namespace aprhost::tokenizer {
namespace {

using sdk::concat;
using sdk::Status;

// Files up to version 7 may leave their control tokens unlisted.
constexpr std::string_view kFirstControlTokens[] = {"<unk>",
                                                    "<s>",
                                                    "</s>",
                                                    "[INST]",
                                                    "[/INST]",
                                                    "[AVAILABLE_TOOLS]",
                                                    "[/AVAILABLE_TOOLS]",
                                                    "[TOOL_RESULTS]",
                                                    "[/TOOL_RESULTS]",
                                                    "[TOOL_CALLS]",
                                                    "[IMG]",
                                                    "<pad>",
                                                    "[IMG_BREAK]",
                                                    "[IMG_END]",
                                                    "[PREFIX]",
                                                    "[MIDDLE]",
                                                    "[SUFFIX]",
                                                    "[SYSTEM_PROMPT]",
                                                    "[/SYSTEM_PROMPT]",
                                                    "[TOOL_CONTENT]"};

constexpr int kVersions[] = {3, 7, 11, 13, 15};

int version_of(const Json& config) {
  const std::string& name = text_of(member(config, "version"), "version");
  const auto* found = std::ranges::find(kVersions, name, [](int version) { return concat('v', version); });
  if (found == std::end(kVersions)) {
    sdk::fail(Status::kCannotLoad, "its version is '", name, "'; known are v", sdk::join(kVersions, ", v"));
  }
  return *found;
}

void read_control_tokens(const Json& listed, int64_t count, Description& description) {
  for (int64_t token = 0; token < count; ++token) {
    const bool usual = listed.is_null() && token < std::ssize(kFirstControlTokens);
    add_token(description, token,
              usual ? std::string(kFirstControlTokens[token]) : concat("<SPECIAL_", token, '>'), kSpecial);
  }
  for (const Json& entry : array_of(listed, "special_tokens")) {
    const int64_t token = integer_of(member(entry, "rank"), "a special token's rank");
    if (token >= count)
      sdk::fail(Status::kMalformed, "special token ", token, " is not among the first ", count);
    add_token(description, token, text_of(member(entry, "token_str"), "token_str"), kSpecial);
  }
}

ReasoningEfforts read_efforts(const Json& settings) {
  // They become part of a template's source.
  const auto word = [](const Json& value) {
    const std::string& text = text_of(value, "a reasoning effort");
    if (text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") != std::string::npos)
      sdk::fail(Status::kMalformed, "the reasoning effort '", sdk::printable(text), "' is not a word");
    return text;
  };
  // The schema of a reply, json_schema, is only in the prompt if a request has one. A grammar enforces it
  // here.
  for (const auto& [name, value] : object_of(settings, "model_settings_builder")) {
    if (name != "reasoning_effort" && name != "json_schema" && !value.is_null())
      sdk::fail(Status::kCannotLoad, "its model setting '", sdk::printable(name), "' is unknown");
  }
  const Json& stated = member(settings, "reasoning_effort");
  ReasoningEfforts efforts;
  for (const Json& value : array_of(member(stated, "values"), "values"))
    efforts.allowed.push_back(word(value));
  if (!member(stated, "default").is_null()) efforts.usual = word(member(stated, "default"));
  return efforts;
}

}  // namespace

Definition read_tekken(std::string_view text) {
  const Json root = sdk::parse_json(text);
  const Json& config = member(root, "config");
  const int version = version_of(config);
  const int64_t size = integer_of(member(config, "default_vocab_size"), "default_vocab_size");
  const int64_t control_count =
      integer_of(member(config, "default_num_special_tokens"), "default_num_special_tokens");
  const Json::array_t& ranked = array_of(member(root, "vocab"), "vocab");
  if (control_count < 3 || size < control_count || size - control_count > std::ssize(ranked)) {
    sdk::fail(Status::kMalformed, "it cannot have ", size, " tokens with ", control_count, " special and ",
              ranked.size(), " ranked ones");
  }
  sdk::require_at_most("tokens", size, kMaxTokens);
  const Json& listed = member(root, "special_tokens");
  if (listed.is_null() && version > 7) sdk::fail(Status::kMalformed, "the key 'special_tokens' is missing");

  Definition definition;
  Description& description = definition.description;
  description = {.algorithm = bpe_algorithm(kByteBpe, true), .steps = {{"decoder.ByteLevel"}}};
  set_split(description, split_of_pattern(text_of(member(config, "pattern"), "pattern")));
  read_control_tokens(listed, control_count, description);
  // The file ranks more tokens than the model has.
  for (int64_t rank = 0; rank < size - control_count; ++rank) {
    if (integer_of(member(ranked[rank], "rank"), "a rank") != rank)
      sdk::fail(Status::kMalformed, "entry ", rank, " of 'vocab' has another rank");
    const std::string bytes = from_base64(text_of(member(ranked[rank], "token_bytes"), "token_bytes"));
    set_token(description, control_count + rank, sdk::to_byte_alphabet(bytes), APRH_TOKEN_LEARNED);
  }
  derive_merges_from_ids(description);
  description.prefix = {checked_token(description, definition.find("<s>"), "the token <s>")};
  definition.chat_templates["default"] =
      tekken_template(version, definition, read_efforts(member(root, "model_settings_builder")));
  return definition;
}

}  // namespace aprhost::tokenizer

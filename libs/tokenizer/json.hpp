// The JSON of Hugging Face's tokenizer files. Private to this library.
#pragma once

#include <string_view>
#include <vector>

#include "aprhost/sdk/container.hpp"
#include "aprhost/sdk/json.hpp"
#include "libs/tokenizer/building.hpp"

namespace aprhost::tokenizer {

using sdk::Json;

// A stage of the pipeline: its key in tokenizer.json, and the key of the list in its "Sequence".
struct Stage {
  const char* name;
  const char* list;
};

constexpr Stage kNormalizers{"normalizer", "normalizers"};
constexpr Stage kPreTokenizers{"pre_tokenizer", "pretokenizers"};
constexpr Stage kPostProcessors{"post_processor", "processors"};
constexpr Stage kDecoders{"decoder", "decoders"};

constexpr std::pair<const char*, uint8_t> kAddedTokenFlags[] = {{"single_word", APRH_TOKEN_SINGLE_WORD},
                                                                {"lstrip", APRH_TOKEN_LSTRIP},
                                                                {"rstrip", APRH_TOKEN_RSTRIP},
                                                                {"normalized", APRH_TOKEN_NORMALIZED},
                                                                {"special", APRH_TOKEN_SPECIAL}};

// The value of a key; null if it is absent, or if `object` is not an object.
const Json& member(const Json& object, std::string_view key);
// A key's value, or `usual` if it is absent or null.
bool flag_or(const Json& object, std::string_view key, bool usual);
std::string text_or(const Json& object, std::string_view key, std::string_view usual);
// Each throws kMalformed if the value is of another kind. Null counts as an empty array or object.
const std::string& text_of(const Json& value, std::string_view what);
int64_t integer_of(const Json& value, std::string_view what);
const Json::array_t& array_of(const Json& value, std::string_view what);
const Json::object_t& object_of(const Json& value, std::string_view what);

// Null if the container lacks the file. Throws kMalformed, naming it, unless it holds an object.
Json read_json_file(const sdk::Container& container, std::string_view name);
void write_json_file(sdk::Container& container, const char* name, const Json& json, int indent);
// As tokenizer_config.json has them under "chat_template".
Json templates_json(const std::map<std::string, std::string>& templates);

// An entry of the metadata; null if the container lacks it. Throws kCannotLoad for an unknown version.
constexpr int64_t kEntryVersion = 1;
Json parse_entry(const sdk::Container& container, std::string_view key);
void set_entry(sdk::Container& container, std::string_view key, const Json& entry);
// The array of ids under a key.
std::vector<int32_t> read_numbers(const Json& json, std::string_view key);

// Appends the stage's steps. Sequences are flattened, defaults filled in, and what cannot change ids dropped.
void read_steps(const Json& root, Stage stage, Description& description);
// Null if the stage has no steps.
Json steps_to_json(const std::vector<sdk::Step>& steps, Stage stage);

void read_added_token(const Json& entry, int64_t token, Description& description);

}  // namespace aprhost::tokenizer

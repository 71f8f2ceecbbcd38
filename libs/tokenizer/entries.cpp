#include "libs/tokenizer/entries.hpp"

#include <algorithm>
#include <utility>

#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/model_files.hpp"
#include "libs/tokenizer/export.hpp"
#include "libs/tokenizer/json.hpp"
#include "libs/tokenizer/sources.hpp"

namespace aprhost::tokenizer {
namespace {

using sdk::concat;
using sdk::Status;

void append_value(std::string& out, const sdk::Value& value) {
  const aprh_value& abi = value.abi();
  out += concat(value.type_name(), ' ', abi.count, ' ');
  if (const std::optional<std::string_view> text = value.text()) {
    out += *text;
  } else if (const uint32_t bytes = sdk::value_type_bytes(value.is_array() ? abi.element_type : abi.type)) {
    out += std::string_view(static_cast<const char*>(abi.data), abi.count * bytes);
  } else if (const auto texts = value.texts()) {
    for (const aprh_str item : *texts) out.append(sdk::view(item)).push_back('\xFF');
  } else {
    for (uint64_t i = 0; i < value.size(); ++i) append_value(out, value[i]);
  }
}

Json step_json(const sdk::Step& step) {
  Json json;
  json["name"] = step.name;
  for (const auto& [key, value] : step.attributes) {
    json["attributes"][key] = key == "precompiled_charsmap" ? to_base64(value) : value;
  }
  return json;
}

sdk::Step read_entry_step(const Json& json) {
  sdk::Step step{text_of(member(json, "name"), "a step's name")};
  for (const auto& [key, value] : object_of(member(json, "attributes"), "attributes")) {
    step.attributes[key] =
        key == "precompiled_charsmap" ? from_base64(text_of(value, key)) : text_of(value, key);
  }
  return step;
}

std::map<std::string, std::string> read_texts(const Json& json, std::string_view key) {
  std::map<std::string, std::string> texts;
  for (const auto& [name, value] : object_of(member(json, key), key)) texts[name] = text_of(value, name);
  return texts;
}

std::vector<int32_t> merge_tokens(const Description& description) {
  std::vector<int32_t> tokens;
  for (const aprh_merge& merge : description.merges)
    tokens.insert(tokens.end(), {merge.left, merge.right, merge.result});
  return tokens;
}

// How many merges have each rank.
std::vector<int32_t> rank_sizes(const Description& description) {
  std::vector<int32_t> sizes(description.merges.empty() ? 0 : description.merges.back().rank + 1);
  for (const aprh_merge& merge : description.merges) ++sizes[merge.rank];
  return sizes;
}

std::string token_hash(const Description& description, size_t token) {
  if (token >= description.pieces.size()) return "";
  return hash_text(concat(int{description.flags[token]}, ' ', description.pieces[token])).substr(0, 8);
}

// What the native fields give, in short, so that a later reader can tell which facts were edited.
Json summary_of(const Definition& native) {
  const Description& description = native.description;
  Json steps = Json::array({step_json(description.algorithm)});
  for (const sdk::Step& step : description.steps) steps.push_back(step_json(step));
  const auto hash = [](const auto& items) {
    return hash_text({reinterpret_cast<const char*>(items.data()), items.size() * sizeof items[0]});
  };
  Json summary;
  summary["steps"] = hash(steps.dump(-1, ' ', false, Json::error_handler_t::replace));
  summary["merges"] = hash(description.merges);
  summary["scores"] = hash(description.scores);
  summary["prefix"] = description.prefix;
  summary["suffix"] = description.suffix;
  summary["special_tokens"] = native.special_tokens;
  summary["token_count"] = description.pieces.size();
  return summary;
}

// The small parts are always there. The large ones are only where the native fields give something else.
// Templates never are, since the native fields hold them exactly.
Json make_entry(const Definition& definition, const Definition& native) {
  const Description& wanted = definition.description;
  const Description& given = native.description;
  Json entry;
  entry["version"] = kEntryVersion;
  entry["algorithm"] = step_json(wanted.algorithm);
  entry["steps"] = Json::array();
  for (const sdk::Step& step : wanted.steps) entry["steps"].push_back(step_json(step));
  entry["prefix"] = wanted.prefix;
  entry["suffix"] = wanted.suffix;
  entry["special_tokens"] = definition.special_tokens;
  entry["stop_tokens"] = definition.stop_tokens;
  entry["native_stop_tokens"] = native.stop_tokens;
  entry["token_count"] = wanted.pieces.size();
  Json summary = summary_of(native);
  for (size_t token = 0; token < wanted.pieces.size(); ++token) {
    const bool same = token < given.pieces.size() && wanted.pieces[token] == given.pieces[token] &&
                      wanted.flags[token] == given.flags[token];
    if (same) continue;
    entry["tokens"].push_back(Json::array({token, wanted.flags[token], wanted.pieces[token]}));
    summary["tokens"].push_back(token_hash(given, token));
  }
  entry["native"] = std::move(summary);
  if (wanted.scores != given.scores) entry["scores"] = wanted.scores;
  const bool same_merges = merge_tokens(wanted) == merge_tokens(given);
  if (!same_merges) entry["merges"] = merge_tokens(wanted);
  if (!same_merges || rank_sizes(wanted) != rank_sizes(given)) entry["rank_sizes"] = rank_sizes(wanted);
  return entry;
}

void read_ranked_merges(const Json& entry, std::vector<aprh_merge>& merges) {
  if (entry.contains("merges")) {
    const std::vector<int32_t> tokens = read_numbers(entry, "merges");
    merges.clear();
    for (size_t i = 0; i + 2 < tokens.size(); i += 3)
      merges.push_back({tokens[i], tokens[i + 1], tokens[i + 2]});
  } else if (!entry.contains("rank_sizes")) {
    return;
  }
  size_t index = 0;
  uint32_t rank = 0;
  for (const int32_t size : read_numbers(entry, "rank_sizes")) {
    if (size == 0 || index + size > merges.size())
      sdk::fail(Status::kMalformed, "rank_sizes does not fit the merges");
    for (int32_t i = 0; i < size; ++i) merges[index++].rank = rank;
    ++rank;
  }
  if (index != merges.size()) sdk::fail(Status::kMalformed, "rank_sizes does not fit the merges");
}

// The entry's stop tokens, with those that the native fields have gained and without those they have lost.
void read_stop_tokens(const Json& entry, std::vector<int32_t>& stops) {
  const std::vector<int32_t> before = read_numbers(entry, "native_stop_tokens");
  const std::vector<int32_t> kept = read_numbers(entry, "stop_tokens");
  const auto has = [](const std::vector<int32_t>& tokens, int32_t token) {
    return std::ranges::count(tokens, token) != 0;
  };
  std::erase_if(stops, [&](int32_t token) { return has(before, token) && !has(kept, token); });
  for (const int32_t token : kept) {
    if (!has(before, token) && !has(stops, token)) stops.push_back(token);
  }
  std::ranges::sort(stops);
}

void read_tokens(const Json& entry, bool edited, Description& description) {
  const Json::array_t& tokens = array_of(member(entry, "tokens"), "tokens");
  const Json::array_t& hashes = array_of(member(member(entry, "native"), "tokens"), "tokens");
  const size_t native_count = description.pieces.size();
  for (size_t i = 0; i < tokens.size(); ++i) {
    const Json& token = tokens[i];
    if (!token.is_array() || token.size() != 3)
      sdk::fail(Status::kMalformed, "a token must be an id, flags and a piece");
    const int64_t id = integer_of(token[0], "an id");
    if (edited && std::cmp_less(id, native_count) &&
        (i >= hashes.size() || hashes[i] != token_hash(description, id)))
      continue;
    set_token(description, id, text_of(token[2], "a piece"),
              static_cast<uint8_t>(integer_of(token[1], "flags")));
  }
}

// `definition` is what the native fields give. If they were `edited` after the entry was made, each fact that
// has changed in them stays as it is.
void read_entry(const Json& entry, bool edited, Definition& definition) {
  Description& description = definition.description;
  const Json& before = member(entry, "native");
  const Json now = edited ? summary_of(definition) : Json();
  const auto applies = [&](std::string_view fact) {
    return !edited || member(before, fact) == member(now, fact);
  };
  if (applies("steps")) {
    description.algorithm = read_entry_step(member(entry, "algorithm"));
    description.steps.clear();
    for (const Json& step : array_of(member(entry, "steps"), "steps"))
      description.steps.push_back(read_entry_step(step));
  }
  if (applies("prefix")) description.prefix = read_numbers(entry, "prefix");
  if (applies("suffix")) description.suffix = read_numbers(entry, "suffix");
  NamedTexts roles = read_texts(entry, "special_tokens");
  if (edited) take_changes(read_texts(before, "special_tokens"), definition.special_tokens, roles);
  definition.special_tokens = std::move(roles);
  // config.json can name stop tokens too, and is not part of the fingerprint.
  read_stop_tokens(entry, definition.stop_tokens);
  read_tokens(entry, edited, description);
  if (applies("token_count")) {
    const auto count = static_cast<size_t>(integer_of(member(entry, "token_count"), "token_count"));
    if (count > description.pieces.size())
      sdk::fail(Status::kMalformed, "token_count is past the last token");
    description.pieces.resize(count);
    description.flags.resize(count);
  }
  if (applies("scores") && entry.contains("scores")) {
    description.scores.clear();
    for (const Json& score : array_of(member(entry, "scores"), "scores")) {
      if (!score.is_number()) sdk::fail(Status::kMalformed, "a score must be a number");
      description.scores.push_back(score.get<double>());
    }
  }
  if (applies("merges")) read_ranked_merges(entry, description.merges);
  validate(definition);
}

}  // namespace

std::vector<int32_t> read_numbers(const Json& json, std::string_view key) {
  std::vector<int32_t> numbers;
  for (const Json& item : array_of(member(json, key), key)) {
    const int64_t number = integer_of(item, key);
    if (number < 0 || number > INT32_MAX) sdk::fail(Status::kMalformed, key, " holds ", number);
    numbers.push_back(static_cast<int32_t>(number));
  }
  return numbers;
}

Json parse_entry(const sdk::Container& container, std::string_view key) {
  const std::optional<std::string_view> text = container.metadata.text(key);
  if (!text) return {};
  Json entry = sdk::parse_json(*text);
  if (const int64_t version = integer_of(member(entry, "version"), "version"); version != kEntryVersion) {
    sdk::fail(Status::kCannotLoad, "it has version ", version, ", and this program reads version ",
              kEntryVersion);
  }
  return entry;
}

void set_entry(sdk::Container& container, std::string_view key, const Json& entry) {
  container.metadata.set(std::string(key),
                         sdk::Value::of_text(entry.dump(-1, ' ', false, Json::error_handler_t::replace)));
}

std::string native_fingerprint(const sdk::Container& container) {
  std::vector<std::string> parts;
  for (const sdk::Metadata::Entry& entry : container.metadata) {
    if (!entry.key.starts_with(kGgufPrefix)) continue;
    std::string bytes;
    append_value(bytes, entry.value);
    parts.push_back(concat(entry.key, ' ', hash_text(bytes)));
  }
  // GGUF's keys outrank any files.
  const bool has_keys = container.metadata.find("tokenizer.ggml.model") != nullptr;
  for (const sdk::Asset& asset : container.assets) {
    if (!has_keys && (sdk::is_tokenizer_file(asset.name) || asset.name == "generation_config.json")) {
      parts.push_back(concat(asset.name, ' ', hash_text(asset.content)));
    }
  }
  std::ranges::sort(parts);
  return hash_text(sdk::join(parts, "\n"));
}

void take_changes(const NamedTexts& before, const NamedTexts& after, NamedTexts& texts) {
  std::erase_if(texts,
                [&](const auto& text) { return before.contains(text.first) && !after.contains(text.first); });
  for (const auto& [name, text] : after) {
    if (!before.contains(name) || before.at(name) != text) texts[name] = text;
  }
}

Definition with_changes(const Definition& definition, const Definition& before, Definition after) {
  read_entry(make_entry(definition, before), true, after);
  after.chat_templates = definition.chat_templates;
  return after;
}

void write_tokenizer_entry(const Definition& definition, const Definition& native,
                           sdk::Container& container) {
  Json entry = make_entry(definition, native);
  entry["describes"] = native_fingerprint(container);
  set_entry(container, kTokenizerEntry, entry);
}

void renew_tokenizer_entry(sdk::Container& container) {
  Json entry = parse_entry(container, kTokenizerEntry);
  if (entry.is_null()) return;
  entry["describes"] = native_fingerprint(container);
  set_entry(container, kTokenizerEntry, entry);
}

bool apply_entry(const sdk::Container& container, Definition& definition) {
  return sdk::with_subject(kTokenizerEntry, [&] {
    const Json entry = parse_entry(container, kTokenizerEntry);
    if (entry.is_null()) return false;
    const bool edited = text_or(entry, "describes", "") != native_fingerprint(container);
    if (edited && !entry.contains("native")) {
      sdk::warn("ignoring the ", kTokenizerEntry, " entry: the tokenizer that it describes has been changed");
      return false;
    }
    read_entry(entry, edited, definition);
    return entry.contains("native");
  });
}

bool has_stale_entry(const sdk::Container& container) {
  const Json entry = parse_entry(container, kTokenizerEntry);
  return !entry.is_null() && text_or(entry, "describes", "") != native_fingerprint(container);
}

}  // namespace aprhost::tokenizer

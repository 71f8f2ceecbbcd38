// Pipeline steps to and from the JSON of tokenizer.json.
#include <algorithm>
#include <cmath>

#include "aprhost/sdk/cursor.hpp"
#include "aprhost/sdk/python_json.hpp"
#include "libs/tokenizer/json.hpp"

namespace aprhost::tokenizer {
namespace {

using sdk::concat;
using sdk::Status;
using sdk::Step;

struct Default {
  std::string_view step;
  const char* key;
  std::string_view value;
};

// What older files leave out.
constexpr Default kDefaults[] = {{"pre_tokenizer.ByteLevel", "use_regex", "true"},
                                 {"pre_tokenizer.Metaspace", "split", "true"},
                                 {"pre_tokenizer.Metaspace", "prepend_scheme", "always"},
                                 {"pre_tokenizer.Punctuation", "behavior", "Isolated"},
                                 {"pre_tokenizer.Split", "invert", "false"},
                                 {"decoder.Metaspace", "prepend_scheme", "always"}};

constexpr std::string_view kFlagKeys[] = {
    "add_prefix_space",  "clean_text", "cleanup",     "handle_chinese_chars",
    "individual_digits", "invert",     "lowercase",   "split",
    "strip_accents",     "strip_left", "strip_right", "use_regex"};

[[noreturn]] void wrong_kind(const Json& value, std::string_view what, std::string_view expected) {
  sdk::fail(Status::kMalformed, what, " must be ", expected, ", not ",
            value.is_null() ? "missing" : value.type_name());
}

Step read_step(const Json& json, std::string name) {
  Step step{std::move(name)};
  auto& attributes = step.attributes;
  for (const auto& [key, value] : object_of(json, step.name)) {
    if (key == "type" || key == "trim_offsets" || key == "str_rep" || value.is_null()) continue;
    if (key == "pattern" && value.is_object()) {
      const bool regex = value.contains("Regex");
      attributes[regex ? "regex" : "string"] =
          text_of(member(value, regex ? "Regex" : "String"), "a pattern");
    } else if (key == "precompiled_charsmap") {
      attributes[key] = from_base64(text_of(value, key));
    } else {
      attributes[key] = value.is_string() ? value.get<std::string>() : value.dump();
    }
  }
  if (step.name.ends_with(".Metaspace")) {
    if (!flag_or(json, "add_prefix_space", true)) attributes["prepend_scheme"] = "never";
    attributes.erase("add_prefix_space");
  }
  if (step.name == "decoder.Metaspace") attributes.erase("split");
  if (step.name == "decoder.ByteLevel") attributes.clear();
  if (step.name == "normalizer.BertNormalizer") attributes.emplace("strip_accents", step.text("lowercase"));
  for (const Default& usual : kDefaults) {
    if (usual.step == step.name) attributes.emplace(usual.key, usual.value);
  }
  return step;
}

int32_t token_of(const Json& value, const Description& description) {
  return checked_token(description, integer_of(value, "a token id"), "a token of the post-processor");
}

// False if the template does not hold the text exactly once.
bool read_template(const Json& json, Description& description) {
  std::vector<int32_t> before;
  std::vector<int32_t> after;
  int texts = 0;
  const Json::array_t& items = array_of(member(json, "single"), "a template");
  sdk::require_at_most("parts of the post-processor's template", items.size(), kMaxEndTokens);
  for (const Json& item : items) {
    if (!member(item, "Sequence").is_null()) {
      ++texts;
      continue;
    }
    const std::string& name = text_of(member(member(item, "SpecialToken"), "id"), "a template's token");
    const Json& ids = member(member(member(json, "special_tokens"), name), "ids");
    if (ids.is_null()) sdk::fail(Status::kMalformed, "the post-processor gives no id for '", name, "'");
    sdk::require_at_most("tokens around a text", before.size() + after.size() + ids.size(), kMaxEndTokens);
    for (const Json& id : array_of(ids, name))
      (texts == 0 ? before : after).push_back(token_of(id, description));
  }
  description.prefix.insert(description.prefix.begin(), before.begin(), before.end());
  description.suffix.insert(description.suffix.end(), after.begin(), after.end());
  return texts == 1;
}

// The usual post-processors only put tokens around the text. False for another kind.
bool read_post_processor(const Json& json, std::string_view type, Description& description) {
  if (type == "TemplateProcessing") return read_template(json, description);
  if (type != "BertProcessing" && type != "RobertaProcessing") return type == "ByteLevel";
  const auto end_token = [&](std::string_view key) {
    const Json::array_t& pair = array_of(member(json, key), key);
    if (pair.size() != 2)
      sdk::fail(Status::kMalformed, "the post-processor's '", key, "' must be a text and an id");
    return token_of(pair[1], description);
  };
  description.prefix.insert(description.prefix.begin(), end_token("cls"));
  description.suffix.push_back(end_token("sep"));
  return true;
}

void read_stage(const Json& json, Stage stage, Description& description) {
  if (json.is_null()) return;
  const std::string& type = text_of(member(json, "type"), concat("the type of a ", stage.name));
  if (type == "Sequence") {
    const Json::array_t& parts = array_of(member(json, stage.list), stage.list);
    sdk::require_at_most("steps in the tokenizer", parts.size(), kMaxSteps);
    for (const Json& part : parts) read_stage(part, stage, description);
  } else if (std::string_view(stage.name) != kPostProcessors.name ||
             !read_post_processor(json, type, description)) {
    Step step = read_step(json, concat(stage.name, '.', type));
    const bool idle = type == "Precompiled" && text_or(json, "precompiled_charsmap", "").empty();
    if (!idle) description.steps.push_back(std::move(step));
  }
}

Json step_to_json(const Step& step) {
  Json json;
  json["type"] = step.name.substr(step.name.find('.') + 1);
  for (const auto& [key, value] : step.attributes) {
    if (key == "regex" || key == "string") {
      json["pattern"][key == "regex" ? "Regex" : "String"] = value;
    } else if (key == "precompiled_charsmap") {
      json[key] = to_base64(value);
    } else if (key == "start" || key == "stop") {
      json[key] = step.integer(key);
    } else if (std::ranges::count(kFlagKeys, key) != 0) {
      json[key] = step.flag(key);
    } else if (key != "longest_match") {
      json[key] = value;
    }
  }
  if (step.name == "decoder.ByteLevel") json["add_prefix_space"] = false;
  if (step.name.ends_with(".ByteLevel")) json["trim_offsets"] = false;
  return json;
}

}  // namespace

const Json& member(const Json& object, std::string_view key) {
  static const Json absent;
  if (!object.is_object()) return absent;
  for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
    if (name == key) return value;
  }
  return absent;
}

bool flag_or(const Json& object, std::string_view key, bool usual) {
  const Json& value = member(object, key);
  if (!value.is_null() && !value.is_boolean()) wrong_kind(value, key, "true or false");
  return value.is_null() ? usual : value.get<bool>();
}

std::string text_or(const Json& object, std::string_view key, std::string_view usual) {
  const Json& value = member(object, key);
  return value.is_null() ? std::string(usual) : text_of(value, key);
}

const std::string& text_of(const Json& value, std::string_view what) {
  if (!value.is_string()) wrong_kind(value, what, "a string");
  return value.get_ref<const std::string&>();
}

int64_t integer_of(const Json& value, std::string_view what) {
  // Python tools write some counts and ids as 2.0.
  const bool is_whole = value.is_number_float() && std::abs(value.get<double>()) < 0x1p53 &&
                        std::trunc(value.get<double>()) == value.get<double>();
  if (!value.is_number_integer() && !is_whole) wrong_kind(value, what, "an integer");
  return value.get<int64_t>();
}

const Json::array_t& array_of(const Json& value, std::string_view what) {
  static const Json::array_t none;
  if (!value.is_null() && !value.is_array()) wrong_kind(value, what, "an array");
  return value.is_null() ? none : value.get_ref<const Json::array_t&>();
}

const Json::object_t& object_of(const Json& value, std::string_view what) {
  static const Json::object_t none;
  if (!value.is_null() && !value.is_object()) wrong_kind(value, what, "an object");
  return value.is_null() ? none : value.get_ref<const Json::object_t&>();
}

Json read_json_file(const sdk::Container& container, std::string_view name) {
  const sdk::Asset* asset = container.find_asset(name);
  if (asset == nullptr) return {};
  return sdk::with_subject(name, [&] {
    Json root = sdk::parse_python_json(asset->content);
    object_of(root, "the file");
    return root;
  });
}

void write_json_file(sdk::Container& container, const char* name, const Json& json, int indent) {
  std::string text = json.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
  std::erase_if(container.assets, [&](const sdk::Asset& asset) { return asset.name == name; });
  container.assets.push_back(sdk::Asset::owned(name, std::move(text)));
}

void read_steps(const Json& root, Stage stage, Description& description) {
  read_stage(member(root, stage.name), stage, description);
}

Json steps_to_json(const std::vector<Step>& steps, Stage stage) {
  Json list;
  for (const Step& step : steps) {
    if (step.name.starts_with(concat(stage.name, '.'))) list.push_back(step_to_json(step));
  }
  if (list.size() <= 1) return list.is_null() ? list : list[0];
  Json sequence;
  sequence["type"] = "Sequence";
  sequence[stage.list] = std::move(list);
  return sequence;
}

}  // namespace aprhost::tokenizer

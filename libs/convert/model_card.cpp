#include "libs/convert/model_card.hpp"

#include <yaml.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>
#include <sstream>

#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/mapped_file.hpp"
#include "aprhost/sdk/text.hpp"
#include "aprhost/sdk/utf8.hpp"

namespace aprhost::convert {
namespace {

namespace fs = std::filesystem;

struct CardKey {
  const char* key;
  std::array<const char*, 3> fields;  // The first is the one to write, and the first that is there counts.
};

constexpr const char* kModelNameKey = "general.name";
constexpr CardKey kCardKeys[] = {{kModelNameKey, {"model_name", "name", "model-index.name"}},
                                 {"general.license", {"license"}},
                                 {"general.license.name", {"license_name"}},
                                 {"general.license.link", {"license_link"}}};

// The lines between the first two that are "---". Real cards indent with tabs, which YAML forbids.
std::string front_matter(std::string_view card) {
  std::istringstream lines{std::string(sdk::without_bom(card))};
  std::string yaml;
  bool inside = false;
  for (std::string line; getline(lines, line);) {
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (line == "---") {
      if (std::exchange(inside, true)) return yaml;
    } else if (inside) {
      std::ranges::replace(line, '\t', ' ');
      yaml += line + '\n';
    } else if (!line.empty()) {
      break;
    }
  }
  return "";
}

// Values by the dotted keys that lead to them. Those of a list are joined by commas, as llama.cpp joins them.
class CardFields {
 public:
  // Returns the parser's complaint, if it has one.
  std::string parse(const std::string& yaml) {
    constexpr size_t kMaxDepth = 64;
    yaml_parser_t parser;
    if (yaml_parser_initialize(&parser) == 0) throw std::bad_alloc();
    const std::unique_ptr<yaml_parser_t, void (*)(yaml_parser_t*)> parser_owner(&parser, yaml_parser_delete);
    yaml_parser_set_input_string(&parser, reinterpret_cast<const unsigned char*>(yaml.data()), yaml.size());
    for (yaml_event_t event; levels_.size() <= kMaxDepth;) {
      if (yaml_parser_parse(&parser, &event) == 0)
        return parser.problem != nullptr ? parser.problem : "no memory";
      const std::unique_ptr<yaml_event_t, void (*)(yaml_event_t*)> event_owner(&event, yaml_event_delete);
      if (event.type == YAML_STREAM_END_EVENT) return "";
      take(event);
    }
    return "it is nested too deeply";
  }

  std::string operator[](const char* path) const {
    const auto found = path != nullptr ? values_.find(path) : values_.end();
    return found != values_.end() ? found->second : "";
  }

 private:
  struct Level {
    bool is_mapping;
    std::optional<std::string> key;  // Whose value comes next.
  };

  void take(const yaml_event_t& event) {
    if (event.type == YAML_MAPPING_START_EVENT || event.type == YAML_SEQUENCE_START_EVENT)
      return levels_.push_back({event.type == YAML_MAPPING_START_EVENT});
    if (event.type == YAML_MAPPING_END_EVENT || event.type == YAML_SEQUENCE_END_EVENT) levels_.pop_back();
    if (levels_.empty()) return;
    if (event.type == YAML_SCALAR_EVENT) {
      std::string text(reinterpret_cast<const char*>(event.data.scalar.value), event.data.scalar.length);
      if (levels_.back().is_mapping && !levels_.back().key) return void(levels_.back().key = std::move(text));
      if (!text.empty() && text != "null" && text != "~") add(text);
    }
    levels_.back().key.reset();
  }

  void add(const std::string& text) {
    std::vector<std::string_view> keys;
    for (const Level& level : levels_) {
      if (level.key) keys.push_back(*level.key);
    }
    std::string& value = values_[sdk::join(keys, ".")];
    if (value.empty()) {
      value = text;
    } else if (!levels_.back().is_mapping) {
      value += ',' + text;
    }
  }

  std::vector<Level> levels_;
  std::map<std::string, std::string> values_;
};

// For a folder of the hub's cache, models--ORG--REPO/snapshots/COMMIT. Empty for any other.
std::string repository_name(const fs::path& folder) {
  const std::string entry = folder.parent_path().parent_path().filename();
  const bool cached = folder.parent_path().filename() == "snapshots" && entry.starts_with("models--");
  return cached ? entry.substr(entry.rfind("--") + 2) : "";
}

}  // namespace

bool is_card_key(std::string_view key) {
  return std::ranges::any_of(kCardKeys, [&](const CardKey& row) { return row.key == key; });
}

sdk::Metadata read_card(const core::ModelFile& source) {
  const bool is_folder = fs::is_directory(source.path);
  // Any other file may lie beside a README.md that is about something else.
  if (!is_folder && !fs::path(source.path).filename().string().starts_with("model.safetensors")) return {};
  const fs::path folder =
      fs::canonical(is_folder ? fs::path(source.path) : fs::absolute(source.path).parent_path());
  const fs::path path = folder / kCardName;
  std::error_code absent;
  const std::string yaml =
      fs::is_regular_file(path, absent) ? front_matter(sdk::MappedFile::open(path)->content()) : "";
  CardFields fields;
  if (const std::string problem = fields.parse(yaml); !problem.empty())
    sdk::warn(path.string(), ": its header is read only in part: ", problem);

  const auto is_stated = [&](const char* key) { return source.container.metadata.find(key) != nullptr; };
  sdk::Metadata card;
  for (const CardKey& row : kCardKeys) {
    std::string value;
    for (const char* field : row.fields) value = value.empty() ? fields[field] : value;
    if (value.empty() && std::string_view(row.key) == kModelNameKey && !is_stated(row.key)) {
      value = repository_name(folder);
      if (value.empty() && !yaml.empty()) value = folder.filename();
    }
    if (!value.empty() && (is_folder || !is_stated(row.key)) && sdk::valid_utf8_bytes(value) == value.size())
      card.append(row.key, sdk::Value::of_text(value));
  }
  return card;
}

std::string make_card(const sdk::Metadata& metadata) {
  std::string yaml;
  for (const CardKey& row : kCardKeys) {
    const sdk::Value* value = metadata.find(row.key);
    if (value == nullptr || !value->text()) continue;
    sdk::Json json = *value->text();
    if (std::string_view(row.fields[0]) == "license" && value->text()->find(',') != std::string_view::npos) {
      std::istringstream parts(json.get<std::string>());
      json = sdk::Json::array();
      for (std::string part; getline(parts, part, ',');) json.push_back(part);
    }
    // JSON is YAML.
    yaml += sdk::concat(row.fields[0], ": ", json.dump(-1, ' ', false, sdk::Json::error_handler_t::replace),
                        '\n');
  }
  return yaml.empty() ? "" : sdk::concat("---\n", yaml, "---\n");
}

}  // namespace aprhost::convert

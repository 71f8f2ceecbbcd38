#include "libs/grammar/validator/rules.hpp"

#include <algorithm>
#include <unordered_map>

#include "aprhost/sdk/json.hpp"
#include "libs/grammar/schema/references.hpp"
#include "libs/grammar/validator/instance.hpp"

namespace aprhost::grammar::validation {
namespace {

using sdk::Json;
using sdk::Status;

constexpr std::pair<std::string_view, Types> kTypesByName[] = {
    {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kNumber},
    {"string", kString}, {"array", kArray},     {"object", kObject}};

constexpr std::pair<std::string_view, const Rule * Rule::*> kSubschemaKeywords[] = {
    {"not", &Rule::negated},
    {"if", &Rule::condition},
    {"then", &Rule::then},
    {"else", &Rule::otherwise},
    {"contains", &Rule::contains},
    {"unevaluatedItems", &Rule::unevaluated_items},
    {"additionalProperties", &Rule::other_members},
    {"propertyNames", &Rule::names},
    {"unevaluatedProperties", &Rule::unevaluated_members}};

constexpr std::pair<std::string_view, std::vector<const Rule*> Rule::*> kListKeywords[] = {
    {"allOf", &Rule::all_of}, {"anyOf", &Rule::any_of}, {"oneOf", &Rule::one_of}};

// Each follows "min" and "max".
constexpr std::pair<std::string_view, Rule::Count Rule::*> kCountKeywords[] = {
    {"Length", &Rule::length},
    {"Items", &Rule::item_count},
    {"Contains", &Rule::contained},
    {"Properties", &Rule::member_count}};

template <class Type>
const Type& as(const Json& value) {
  if (const Type* typed = value.get_ptr<const Type*>()) return *typed;
  sdk::fail(Status::kMalformed, "must be a JSON ", Json(Type()).type_name(), ", not ", value.type_name());
}

Decimal as_number(const Json& value) {
  if (!value.is_number() && !value.is_binary())
    sdk::fail(Status::kMalformed, "must be a number, not ", value.type_name());
  return instance_of(value).number;
}

uint64_t as_count(const Json& value) {
  const Decimal count = as_number(value);
  if (!count.is_integer() || count < Decimal())
    sdk::fail(Status::kMalformed, "must be a whole number that is not negative");
  return static_cast<uint64_t>(std::min<long double>(count.rounded(), UINT64_MAX));
}

Rule::Bound as_bound(std::string_view keyword, const Json& value, bool is_upper, bool is_exclusive) {
  const Decimal number = as_number(value);
  return {keyword, number, shortened(value.is_binary() ? number.canonical() : value.dump()), is_upper,
          is_exclusive};
}

std::vector<std::string> as_names(const Json& value) {
  std::vector<std::string> names;
  for (const Json& name : as<Json::array_t>(value)) names.push_back(as<std::string>(name));
  return names;
}

Types as_type(const Json& value) {
  for (const auto& [name, type] : kTypesByName) {
    if (name == as<std::string>(value)) return type;
  }
  sdk::fail(Status::kMalformed, "names the unknown type '", shortened(as<std::string>(value)), "'");
}

// Whether `json` has the anchor of a dynamic reference. That of a `$recursiveRef` has no name.
bool has_dynamic_anchor(const Json& json, std::string_view name) {
  const auto anchor = json.find(name.empty() ? "$recursiveAnchor" : "$dynamicAnchor");
  return anchor != json.end() && *anchor == (name.empty() ? Json(true) : Json(name));
}

size_t count_dynamic_anchors(const Json& json, std::string_view name, Budget& budget) {
  budget.spend(16);
  if (!json.is_structured()) return 0;
  size_t count = has_dynamic_anchor(json, name) ? 1 : 0;
  for (const Json& part : json) count += count_dynamic_anchors(part, name, budget);
  return count;
}

class RuleReader {
 public:
  RuleReader(Rules& rules, const Json& root)
      : rules_(rules), draft_(declared_draft(root)), references_(root, effort_) {
    if (draft_ == 3) sdk::fail(Status::kBadArgument, "draft 3 is not supported, only draft 4 and later");
    rules.integers_have_only_digits = draft_ == 4;
    add(root, nullptr, "#");
  }

  // Breadth first, so neither nesting nor a chain of references recurses.
  void read() {
    for (; current_ < sources_.size(); ++current_) {
      const Json& json = *sources_[current_];
      if (json.is_boolean()) {
        rule().is_false = !json.get<bool>();
      } else if (!json.is_object()) {
        sdk::fail(Status::kMalformed, "the schema at ", rule().place(),
                  " must be an object or a boolean, not ", json.type_name());
      } else if (draft_ != 0 && draft_ <= 7 && json.contains("$ref")) {
        read_keyword("$ref", json["$ref"]);
      } else {
        for (const auto& [keyword, value] : as<Json::object_t>(json)) read_keyword(keyword, value);
      }
    }
  }

 private:
  Rule& rule() { return rules_.rules[current_]; }

  const Json& sibling(const char* keyword) const {
    static const Json absent;
    const Json& json = *sources_[current_];
    const auto found = json.find(keyword);
    return found == json.end() ? absent : *found;
  }

  const Rule* add(const Json& source, const Rule* parent, std::string step) {
    budget_.spend(sizeof(Rule) / 2);
    const auto [found, is_new] = by_json_.try_emplace(&source);
    if (is_new) {
      sources_.push_back(&source);
      found->second = &rules_.rules.emplace_back(Rule{.parent = parent, .step = std::move(step)});
    } else {
      found->second->is_shared = true;
    }
    return found->second;
  }

  const Rule* child(const Json& json, std::string_view keyword, std::string_view step = {}) {
    return add(json, &rule(), sdk::concat('/', keyword, step));
  }

  void add_children(const Json& list, std::string_view keyword, std::vector<const Rule*>& children) {
    const Json::array_t& items = as<Json::array_t>(list);
    for (size_t i = 0; i < items.size(); ++i)
      children.push_back(child(items[i], keyword, sdk::concat('/', i)));
  }

  const Regex* regex(const std::string& source) {
    if (const auto found = rules_.regexes.find(source); found != rules_.regexes.end()) return &found->second;
    budget_.spend(1000 + 64 * source.size());
    const Regex& made = sdk::with_subject("cannot be checked", [&]() -> const Regex& {
      return rules_.regexes.try_emplace(source, source).first->second;
    });
    budget_.spend(made.code_bytes());
    return &made;
  }

  std::string canonical(const Json& value) {
    std::string text = instance_of(value).canonical();
    budget_.spend(64 + 8 * text.size());
    return text;
  }

  void read_keyword(std::string_view keyword, const Json& value) {
    try {
      budget_.spend(64 + 16 * value.size());
      read_tabled(keyword, value);
      read_general(keyword, value);
      read_number(keyword, value);
      read_array(keyword, value);
      read_object(keyword, value);
    } catch (const sdk::Error& error) {
      if (!budget_.try_spend(0)) sdk::fail(Status::kBadArgument, "too complex: ", error.what());
      sdk::fail(error.status(), "'", keyword, "' at ", rule().place(), ' ', error.what());
    }
  }

  void read_tabled(std::string_view keyword, const Json& value) {
    for (const auto& [name, member] : kSubschemaKeywords) {
      if (keyword == name) rule().*member = child(value, keyword);
    }
    for (const auto& [name, member] : kListKeywords) {
      if (keyword != name) continue;
      add_children(value, keyword, rule().*member);
      if (value.empty()) sdk::fail(Status::kMalformed, "must not be empty");
    }
    for (const auto& [name, member] : kCountKeywords) {
      if (keyword.starts_with("min") && keyword.substr(3) == name) (rule().*member).least = as_count(value);
      if (keyword.starts_with("max") && keyword.substr(3) == name) (rule().*member).most = as_count(value);
    }
    if (keyword.starts_with("unevaluated")) rules_.has_unevaluated = true;
  }

  void read_general(std::string_view keyword, const Json& value) {
    if (keyword == "type") {
      rule().types = 0;
      if (!value.is_array()) rule().types = as_type(value);
      for (const Json& name : value) rule().types |= as_type(name);
    } else if (keyword == "const") {
      rule().constant = canonical(value);
    } else if (keyword == "enum") {
      std::set<std::string>& allowed = rule().allowed.emplace();
      for (const Json& item : as<Json::array_t>(value)) allowed.insert(canonical(item));
    } else if (keyword == "pattern") {
      rule().pattern_source = as<std::string>(value);
      rule().pattern = regex(rule().pattern_source);
    } else if (keyword == "format") {
      read_format(as<std::string>(value));
    } else if (keyword == "$ref" || keyword == "$dynamicRef" || keyword == "$recursiveRef") {
      read_reference(as<std::string>(value), keyword != "$ref");
    }
  }

  // A dynamic one means the same as `$ref`, unless another subschema has the same anchor.
  void read_reference(std::string_view reference, bool is_dynamic) {
    const Json& target = references_.resolve(*sources_[current_], reference);
    const std::string_view anchor = reference.substr(reference.find('#') + 1);
    if (is_dynamic && has_dynamic_anchor(target, anchor) &&
        count_dynamic_anchors(*sources_[0], anchor, budget_) > 1) {
      sdk::fail(Status::kBadArgument, "cannot be checked if several subschemas have its anchor");
    }
    rule().all_of.push_back(add(target, nullptr, shortened(reference)));
  }

  // A format is known only in its usual forms, so it does not count against values that the schema lists.
  void read_format(const std::string& name) {
    if (sources_[current_]->contains("enum") || sources_[current_]->contains("const")) return;
    const Format* format = rule().format = find_format(name);
    if (format != nullptr && !format->pattern.empty()) rule().format_pattern = regex(format->pattern);
    rule().is_regex = name == "regex";
  }

  // In draft 4 the exclusive keywords are flags on the others.
  void read_number(std::string_view keyword, const Json& value) {
    std::vector<Rule::Bound>& bounds = rule().bounds;
    if (keyword == "minimum") {
      bounds.push_back(as_bound("minimum", value, false, sibling("exclusiveMinimum") == true));
    } else if (keyword == "maximum") {
      bounds.push_back(as_bound("maximum", value, true, sibling("exclusiveMaximum") == true));
    } else if (keyword == "exclusiveMinimum" && !value.is_boolean()) {
      bounds.push_back(as_bound("exclusiveMinimum", value, false, true));
    } else if (keyword == "exclusiveMaximum" && !value.is_boolean()) {
      bounds.push_back(as_bound("exclusiveMaximum", value, true, true));
    } else if (keyword == "multipleOf") {
      const Decimal& divisor = rule().divisor.emplace(as_bound("multipleOf", value, false, false)).value;
      if (divisor <= Decimal()) sdk::fail(Status::kMalformed, "must be above zero");
      if (divisor.digit_count() > Decimal::kMaxDivisorDigits) {
        sdk::fail(Status::kBadArgument, "cannot be checked with more than ", Decimal::kMaxDivisorDigits,
                  " digits");
      }
    }
  }

  // Up to draft 2019, an array of `items` is what `prefixItems` is now, and `additionalItems` follow it.
  void read_array(std::string_view keyword, const Json& value) {
    if (keyword == "prefixItems" || (keyword == "items" && value.is_array())) {
      if (!rule().first_items.empty()) sdk::fail(Status::kMalformed, "lists the first items a second time");
      add_children(value, keyword, rule().first_items);
    } else if (keyword == "items" || (keyword == "additionalItems" && sibling("items").is_array())) {
      rule().other_items = child(value, keyword);
    } else if (keyword == "uniqueItems") {
      rule().has_unique_items = as<bool>(value);
    }
  }

  void read_object(std::string_view keyword, const Json& value) {
    if (keyword == "properties") {
      for (const auto& [name, member] : as<Json::object_t>(value)) {
        rule().properties.emplace(name, child(member, keyword, pointer_step(name)));
      }
    } else if (keyword == "patternProperties") {
      for (const auto& [source, member] : as<Json::object_t>(value)) {
        rule().pattern_properties.emplace_back(regex(source), child(member, keyword, pointer_step(source)));
      }
    } else if (keyword == "required") {
      rule().required = as_names(value);
    }
    for (const std::string_view known : {"dependencies", "dependentRequired", "dependentSchemas"}) {
      if (keyword != known) continue;
      for (const auto& [name, demand] : as<Json::object_t>(value)) {
        budget_.spend(64 + 16 * demand.size());
        Rule::Dependency& dependency = rule().dependencies.emplace_back(Rule::Dependency{known, name});
        if (demand.is_array()) {
          dependency.required = as_names(demand);
        } else {
          dependency.rule = child(demand, keyword, pointer_step(name));
        }
      }
    }
  }

  Rules& rules_;
  Budget budget_;
  Effort effort_;
  int draft_;
  References references_;
  std::vector<const Json*> sources_;  // In the order of the rules.
  std::unordered_map<const Json*, Rule*> by_json_;
  size_t current_ = 0;
};

// The rules that are applied to the same value as `rule`.
std::vector<const Rule*> rules_in_place(const Rule& rule) {
  std::vector<const Rule*> found = {rule.negated, rule.condition};
  if (rule.condition != nullptr) found.insert(found.end(), {rule.then, rule.otherwise});
  for (const auto* list : {&rule.all_of, &rule.any_of, &rule.one_of})
    found.insert(found.end(), list->begin(), list->end());
  for (const Rule::Dependency& dependency : rule.dependencies) found.push_back(dependency.rule);
  std::erase(found, nullptr);
  return found;
}

// Depth first. A rule is on the stack a second time, below what it applies, for as long as it is open.
void refuse_endless_references(const std::deque<Rule>& rules) {
  std::unordered_map<const Rule*, bool> is_open;
  std::vector<std::pair<const Rule*, bool>> stack;
  for (const Rule& rule : rules) {
    if (rule.is_shared) stack.emplace_back(&rule, false);
  }
  while (!stack.empty()) {
    const auto [rule, is_leaving] = stack.back();
    stack.pop_back();
    const auto [state, is_new] = is_open.try_emplace(rule, true);
    if (is_leaving) {
      state->second = false;
    } else if (is_new) {
      stack.emplace_back(rule, true);
      for (const Rule* next : rules_in_place(*rule)) stack.emplace_back(next, false);
    } else if (state->second) {
      sdk::fail(Status::kBadArgument, "the schema at ", rule->place(),
                " refers to itself for the same value");
    }
  }
}

}  // namespace

Rules::Rules(const Json& schema) {
  RuleReader(*this, schema).read();
  refuse_endless_references(rules);
}

}  // namespace aprhost::grammar::validation

#include "libs/grammar/validator/rules.hpp"

#include <algorithm>
#include <unordered_map>

#include "aprhost/sdk/json.hpp"
#include "libs/grammar/schema/keywords.hpp"
#include "libs/grammar/schema/references.hpp"
#include "libs/grammar/validator/instance.hpp"

namespace aprhost::grammar::validation {
namespace {

using sdk::Json;
using sdk::Status;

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

std::vector<std::string> as_names(const Json& value) {
  std::vector<std::string> names;
  for (const Json& name : as<Json::array_t>(value)) names.push_back(as<std::string>(name));
  return names;
}

// Whether `json` has the anchor of a dynamic reference. That of a `$recursiveRef` has no name.
bool has_dynamic_anchor(const Json& json, std::string_view name) {
  const auto anchor = json.find(name.empty() ? "$recursiveAnchor" : "$dynamicAnchor");
  return anchor != json.end() && *anchor == (name.empty() ? Json(true) : Json(name));
}

size_t count_dynamic_anchors(const Json& json, std::string_view name, Effort& effort) {
  effort.spend(16);
  if (!json.is_structured()) return 0;
  size_t count = has_dynamic_anchor(json, name) ? 1 : 0;
  for (const Json& part : json) count += count_dynamic_anchors(part, name, effort);
  return count;
}

class RuleReader {
 public:
  RuleReader(Rules& rules, const Json& root) : rules_(rules), draft_(root), references_(root, effort_) {
    draft_.require_supported();
    rules.integers_have_only_digits = draft_.integers_have_only_digits();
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
      } else {
        for (const auto& [keyword, value] : draft_.keywords(json)) read_keyword(keyword, value);
      }
    }
  }

 private:
  Rule& rule() { return rules_.rules[current_]; }
  const Json& source() const { return *sources_[current_]; }

  const Rule* add(const Json& json, const Rule* parent, std::string step) {
    effort_.spend(sizeof(Rule) / 2);
    const auto [found, is_new] = by_json_.try_emplace(&json);
    if (is_new) {
      sources_.push_back(&json);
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
    effort_.spend(1000 + 64 * source.size());
    const Regex& made = sdk::with_subject("cannot be checked", [&]() -> const Regex& {
      return rules_.regexes.try_emplace(source, source).first->second;
    });
    effort_.spend(made.code_bytes());
    return &made;
  }

  std::string canonical(const Json& value) {
    std::string text = instance_of(value).canonical();
    effort_.spend(64 + 8 * text.size());
    return text;
  }

  void read_keyword(std::string_view keyword, const Json& value) {
    try {
      effort_.spend(64 + 16 * value.size());
      read_tabled(keyword, value);
      read_general(keyword, value);
      read_number(keyword, value);
      read_array(keyword, value);
      read_object(keyword, value);
    } catch (const sdk::Error& error) {
      if (!effort_.try_spend(0)) throw;
      sdk::fail(error.status(), "'", keyword, "' at ", rule().place(), ' ', error.what());
    }
  }

  void read_tabled(std::string_view keyword, const Json& value) {
    for (const auto& [name, member] : kSubschemaKeywords) {
      if (keyword == name) rule().*member = child(value, keyword);
    }
    for (const auto& [name, member] : kListKeywords) {
      if (keyword != name) continue;
      add_children(as_branches(value), keyword, rule().*member);
    }
    for (const auto& [name, member] : kCountKeywords) {
      if (keyword.starts_with("min") && keyword.substr(3) == name) (rule().*member).least = as_count(value);
      if (keyword.starts_with("max") && keyword.substr(3) == name) (rule().*member).most = as_count(value);
    }
    if (keyword.starts_with("unevaluated")) rules_.has_unevaluated = true;
  }

  void read_general(std::string_view keyword, const Json& value) {
    if (keyword == "type") {
      rule().types = as_types(value);
    } else if (keyword == "const") {
      rule().constant = canonical(value);
    } else if (keyword == "enum") {
      std::set<std::string>& allowed = rule().allowed.emplace();
      for (const Json* item : listed_values(source(), patterns_)) allowed.insert(canonical(*item));
    } else if (keyword == "pattern") {
      rule().pattern_source = as<std::string>(value);
      rule().pattern = regex(rule().pattern_source);
    } else if (keyword == "format") {
      read_format(value);
    } else if (is_reference(keyword)) {
      read_reference(as<std::string>(value), keyword != "$ref");
    }
  }

  // A dynamic one means the same as `$ref`, unless another subschema has the same anchor.
  void read_reference(std::string_view reference, bool is_dynamic) {
    const Json& target = references_.resolve(source(), reference);
    const std::string_view anchor = reference.substr(reference.find('#') + 1);
    if (is_dynamic && has_dynamic_anchor(target, anchor) &&
        count_dynamic_anchors(*sources_[0], anchor, effort_) > 1) {
      sdk::fail(Status::kBadArgument, "cannot be checked if several subschemas have its anchor");
    }
    rule().all_of.push_back(add(target, nullptr, shortened(reference)));
  }

  // Beside listed values, a format has done all that it does.
  void read_format(const Json& name) {
    if (source().contains("enum") || source().contains("const")) return;
    rule().is_regex = name == "regex";
    const Format* format = rule().format = format_of(source());
    if (format == nullptr || format->pattern.empty()) return;
    rule().format_pattern = regex(format->pattern);
    rule().widest_format_pattern = regex(format->widest());
  }

  void read_number(std::string_view keyword, const Json& value) {
    if (const std::optional<BoundKind> kind = bound_kind(source(), keyword)) {
      rule().bounds.push_back({kind->keyword, decimal_of(value), shortened(number_text(value)),
                               kind->is_upper, kind->is_exclusive});
    } else if (keyword == "multipleOf") {
      const Decimal divisor = as_divisor(value);
      rule().divisor = {"multipleOf", divisor, shortened(number_text(value))};
      if (divisor.digit_count() > Decimal::kMaxDivisorDigits) {
        sdk::fail(Status::kBadArgument, "cannot be checked with more than ", Decimal::kMaxDivisorDigits,
                  " digits");
      }
    }
  }

  void read_array(std::string_view keyword, const Json& value) {
    if (lists_first_items(source(), keyword)) {
      add_children(value, keyword, rule().first_items);
    } else if (describes_other_items(source(), keyword)) {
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
    } else if (lists_dependencies(keyword)) {
      for (const auto& [name, demand] : as<Json::object_t>(value)) {
        effort_.spend(64 + 16 * demand.size());
        Rule::Dependency& dependency =
            rule().dependencies.emplace_back(Rule::Dependency{std::string(keyword), name});
        if (demand.is_array()) {
          dependency.required = as_names(demand);
        } else {
          dependency.rule = child(demand, keyword, pointer_step(name));
        }
      }
    }
  }

  Rules& rules_;
  Effort effort_;
  Patterns patterns_{effort_};
  Draft draft_;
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

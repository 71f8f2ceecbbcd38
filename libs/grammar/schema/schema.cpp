#include "libs/grammar/schema/schema.hpp"

#include <algorithm>
#include <unordered_map>

#include "aprhost/sdk/json.hpp"
#include "libs/grammar/schema/references.hpp"
#include "libs/grammar/text/pattern.hpp"

namespace aprhost::grammar {
namespace {

using sdk::Json;
using sdk::Status;

constexpr uint64_t kMaxLeastCount = 1'000'000;

// Of subschemas within one another, for one value.
constexpr uint32_t kMaxCombinations = 100;

const std::string& text_of(const Json& value) { return as<std::string>(value); }

uint64_t least_count_of(const Json& value) {
  if (as_count(value) > kMaxLeastCount)
    sdk::fail(Status::kBadArgument, "is enforced only up to ", kMaxLeastCount);
  return as_count(value);
}

}  // namespace

class Schema::Reader {
 public:
  Reader(Schema& schema, const Json& root, Patterns& patterns, Effort& effort)
      : schema_(schema),
        root_(root),
        patterns_(patterns),
        effort_(effort),
        references_(root, effort),
        draft_(root) {}

  // Breadth first, so neither nesting nor a chain of references recurses.
  void read() {
    draft_.require_supported();
    add(root_, std::nullopt, "#");
    add(nothing_, std::nullopt, "#");
    for (; current_ < sources_.size(); ++current_) {
      const Json& json = *sources_[current_];
      if (json.is_boolean()) {
        shape().types = json.get<bool>() ? kAnyType : 0;
      } else if (json.is_object()) {
        for (const auto& [keyword, value] : draft_.keywords(json)) try_keyword(keyword, value);
      } else {
        note(Status::kMalformed, sdk::concat("the schema at ", schema_.place(current_),
                                             " must be an object or a boolean, not ", json.type_name()));
      }
    }
  }

 private:
  Subschema& subschema() { return schema_.subschemas_[current_]; }
  const Json& source() const { return *sources_[current_]; }
  Shape& shape() { return subschema().shape; }

  void note(Status status, const std::string& message) {
    if (!schema_.fault_) schema_.fault_.emplace(status, message);
  }

  uint32_t add(const Json& json, std::optional<uint32_t> parent, std::string step) {
    const auto [found, is_new] = numbers_.try_emplace(&json, sources_.size());
    if (!is_new) return found->second;
    if (sources_.size() == kMaxSubschemas) too_large_ = true;
    if (too_large_) sdk::fail(Status::kBadArgument, "it has more than ", kMaxSubschemas, " subschemas");
    effort_.spend(128);
    sources_.push_back(&json);
    schema_.subschemas_.push_back({.parent = parent, .step = std::move(step)});
    return found->second;
  }

  uint32_t child(const Json& json, std::string_view keyword) {
    return add(json, current_, sdk::concat('/', keyword));
  }

  std::vector<uint32_t> children(const Json& list, std::string_view keyword) {
    std::vector<uint32_t> numbers;
    for (const Json& item : as<Json::array_t>(list)) {
      numbers.push_back(child(item, sdk::concat(keyword, '/', numbers.size())));
    }
    return numbers;
  }

  void try_keyword(const std::string& keyword, const Json& value) {
    effort_.spend(16 + value.size());
    try {
      for (const auto read :
           {&Reader::read_general, &Reader::read_combination, &Reader::read_number, &Reader::read_string,
            &Reader::read_array, &Reader::read_object, &Reader::read_other_members}) {
        if ((this->*read)(keyword, value)) break;
      }
    } catch (const sdk::Error& error) {
      if (too_large_) throw;
      effort_.spend(1000);
      if (!schema_.fault_)
        note(error.status(), sdk::concat(schema_.place(keyword, current_), ' ', error.what()));
    }
  }

  bool read_general(std::string_view keyword, const Json& value) {
    if (keyword == "type") {
      shape().types &= as_types(value);
      shape().is_typed = true;
    } else if (keyword == "enum") {
      shape().narrow({.values = listed_values(source(), patterns_)}, effort_);
    } else if (keyword == "const") {
      shape().narrow({.values = Shape::Values{&value}}, effort_);
    } else if (keyword == "format") {
      if (const Format* format = format_of(source())) shape().formats.push_back(format);
    } else if (keyword == "nullable") {
      shape().is_nullable = value == true;
    } else if (keyword == "discriminator") {
      if (value.contains("propertyName") && value["propertyName"].is_string())
        shape().discriminators.emplace_back(text_of(value["propertyName"]));
    } else {
      return false;
    }
    return true;
  }

  bool read_combination(std::string_view keyword, const Json& value) {
    Subschema& own = subschema();
    if (is_reference(keyword)) {
      const Json& target = references_.resolve(source(), text_of(value));
      own.all_of.push_back(add(target, std::nullopt, shortened(text_of(value))));
    } else if (keyword == "not") {
      own.all_of.push_back(child(value, keyword) | kNegated);
    } else if (keyword == "allOf" || keyword == "anyOf" || keyword == "oneOf") {
      const std::vector<uint32_t> numbers = children(as_branches(value), keyword);
      std::vector<uint32_t>& list =
          keyword == "anyOf" ? own.any_of : (keyword == "oneOf" ? own.one_of : own.all_of);
      list.insert(list.end(), numbers.begin(), numbers.end());
    } else if (keyword == "if" && (source().contains("then") || source().contains("else"))) {
      const auto branch = [&](const char* name) {
        return source().contains(name) ? Conjunction{child(source()[name], name)} : Conjunction();
      };
      own.condition = {child(value, keyword), branch("then"), branch("else")};
    } else {
      return false;
    }
    return true;
  }

  bool read_number(std::string_view keyword, const Json& value) {
    NumberRange range;
    if (const std::optional<BoundKind> kind = bound_kind(source(), keyword)) {
      const long double bound = number_of(value);
      (kind->is_upper ? range.most : range.least) =
          kind->is_exclusive ? just_past(bound, kind->is_upper ? -1 : 1) : bound;
    } else if (keyword == "multipleOf") {
      as_divisor(value);
      range.multiples.push_back({static_cast<double>(number_of(value))});
    } else {
      return false;
    }
    shape().range.narrow(range);
    return true;
  }

  bool read_string(std::string_view keyword, const Json& value) {
    if (keyword == "minLength") {
      shape().length.least = least_count_of(value);
    } else if (keyword == "maxLength") {
      shape().length.most = as_count(value);
    } else if (keyword == "pattern") {
      patterns_.check(text_of(value));
      shape().patterns.push_back({text_of(value)});
    } else {
      return false;
    }
    return true;
  }

  bool read_array(std::string_view keyword, const Json& value) {
    if (lists_first_items(source(), keyword)) {
      for (const uint32_t number : children(value, keyword)) shape().prefix.push_back({number});
      shape().implied |= kArray;
    } else if (describes_other_items(source(), keyword)) {
      shape().items = {child(value, keyword)};
      shape().implied |= kArray;
    } else if (keyword == "unevaluatedItems") {
      shape().unevaluated_items = {child(value, keyword)};
      subschema().unread |= kArray;
    } else if (keyword == "contains") {
      const bool has_least = source().contains("minContains");
      shape().contained.push_back(
          {child(value, keyword), has_least ? least_count_of(source()["minContains"]) : 1});
      if (has_least || source().contains("maxContains")) subschema().unread |= kArray;
    } else if (keyword == "minItems") {
      shape().item_count.least = least_count_of(value);
    } else if (keyword == "maxItems") {
      shape().item_count.most = as_count(value);
    } else if (keyword == "uniqueItems") {
      shape().unique_items = as<bool>(value);
    } else {
      return false;
    }
    return true;
  }

  bool read_other_members(std::string_view keyword, const Json& value) {
    if (keyword == "additionalProperties") {
      subschema().other_members = child(value, keyword);
      shape().member_rules = {current_};
      shape().invites_others = shape().invites_others || value != false;
    } else if (keyword == "patternProperties") {
      for (const auto& [pattern, member] : as<Json::object_t>(value)) {
        patterns_.check(pattern);
        subschema().pattern_members.push_back(
            {pattern, child(member, "patternProperties" + pointer_step(pattern))});
        shape().invites_others = shape().invites_others || member != false;
      }
      shape().member_rules = {current_};
      shape().implied |= value.empty() ? 0 : kObject;
    } else if (keyword == "unevaluatedProperties") {
      shape().unevaluated_members = {child(value, keyword)};
      shape().invites_others = shape().invites_others || value != false;
      subschema().unread |= kObject;
    } else {
      return false;
    }
    return true;
  }

  void read_dependency(const std::string& name, const Json& value, std::string_view keyword) {
    if (value.is_array() || keyword == "dependentRequired") {
      for (const Json& needed : as<Json::array_t>(value)) shape().needs.push_back({name, text_of(needed)});
    } else {
      subschema().dependent_schemas.push_back({name, child(value, sdk::concat(keyword, pointer_step(name)))});
    }
  }

  bool read_object(std::string_view keyword, const Json& value) {
    if (keyword == "properties") {
      for (const auto& [name, member] : as<Json::object_t>(value)) {
        shape().add_property(name, {child(member, "properties" + pointer_step(name))}, effort_);
      }
      shape().implied |= kObject;
    } else if (keyword == "required") {
      for (const Json& name : as<Json::array_t>(value)) shape().required.emplace_back(text_of(name));
    } else if (lists_dependencies(keyword)) {
      for (const auto& [name, dependency] : as<Json::object_t>(value))
        read_dependency(name, dependency, keyword);
    } else if (keyword == "propertyNames") {
      shape().names = {child(value, keyword)};
    } else if (keyword == "minProperties") {
      shape().member_count.least = least_count_of(value);
    } else if (keyword == "maxProperties") {
      shape().member_count.most = as_count(value);
    } else {
      return false;
    }
    return true;
  }

  Schema& schema_;
  const Json& root_;
  Patterns& patterns_;
  Effort& effort_;
  References references_;
  const Draft draft_;
  const Json nothing_ = false;
  std::vector<const Json*> sources_;  // By the number of the subschema.
  std::unordered_map<const Json*, uint32_t> numbers_;
  uint32_t current_ = 0;
  bool too_large_ = false;
};

Schema::Schema(const Json& json, Patterns& patterns, Effort& effort) {
  Reader(*this, json, patterns, effort).read();
  std::vector<uint32_t> heights(size());
  for (uint32_t number = 0; number < size(); ++number) measure_nesting(number, 0, heights);
}

// Gives the levels of subschemas that apply to the same value, from this one down.
uint32_t Schema::measure_nesting(uint32_t number, uint32_t depth, std::vector<uint32_t>& heights) const {
  if (depth + heights[number] > kMaxCombinations) {
    sdk::fail(Status::kMalformed, "'$ref' runs in a circle through ", place(number),
              ", or subschemas for one value are nested deeper than ", kMaxCombinations, " levels");
  }
  if (heights[number] != 0) return heights[number];
  uint32_t height = 0;
  const auto visit = [&](const std::vector<uint32_t>& parts) {
    for (const uint32_t part : parts)
      height = std::max(height, measure_nesting(part & ~kNegated, depth + 1, heights));
  };
  const Subschema& own = subschemas_[number];
  for (const std::vector<uint32_t>* parts : {&own.all_of, &own.any_of, &own.one_of}) visit(*parts);
  if (own.condition) {
    for (const Conjunction& parts :
         {Conjunction{own.condition->test}, own.condition->then, own.condition->otherwise})
      visit(parts);
  }
  for (const Keyed& dependent : own.dependent_schemas) visit({dependent.subschema});
  return heights[number] = height + 1;
}

std::string Schema::place(uint32_t number) const {
  const Subschema& subschema = subschemas_[number];
  return subschema.parent ? place(*subschema.parent) + subschema.step : subschema.step;
}

std::string Schema::place(std::string_view keyword, uint32_t number) const {
  return sdk::concat("'", shortened(keyword), "' at ", place(number));
}

}  // namespace aprhost::grammar

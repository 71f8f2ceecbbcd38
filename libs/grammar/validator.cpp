#include "libs/grammar/validator.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "libs/grammar/schema/keywords.hpp"
#include "libs/grammar/text/pattern.hpp"
#include "libs/grammar/validator/instance.hpp"
#include "libs/grammar/validator/rules.hpp"

namespace aprhost::grammar {
namespace validation {
namespace {

// Of subschemas that are being applied at once. It bounds the stack.
constexpr size_t kMaxOpenRules = 1000;

struct Violation {
  const Instance* value;
  const Rule* rule;
  std::string keyword;  // Empty for the schema `false`.
  std::string reason;   // "is not a multiple of 3"
  // The value may be valid after all, so this proves nothing for `not`, `if` or another branch of `oneOf`.
  bool is_unsure = false;
};

// Null if the value is valid.
using Verdict = std::shared_ptr<const Violation>;
bool surely_fails(const Verdict& verdict) { return verdict && !verdict->is_unsure; }

// Whether a subschema has dealt with each item or member. Empty if no `unevaluated` keyword asks.
enum class Mark : uint8_t { kNo, kPerhaps, kYes };
using Evaluated = std::vector<Mark>;

struct Outcome {
  Verdict verdict;
  Evaluated evaluated;
};

// One rule applied to one value.
struct Visit {
  const Rule& rule;
  const Instance& value;
  Evaluated evaluated;
  Verdict doubt;  // The first unsure one.

  void mark(size_t child, Mark mark = Mark::kYes) {
    if (!evaluated.empty()) evaluated[child] = std::max(evaluated[child], mark);
  }

  // What another rule has evaluated in the same value counts here too, as far as that rule holds.
  void adopt(const Outcome& outcome, Mark most = Mark::kYes) {
    if (surely_fails(outcome.verdict)) return;
    if (outcome.verdict) most = Mark::kPerhaps;
    for (size_t i = 0; i < outcome.evaluated.size(); ++i) mark(i, std::min(most, outcome.evaluated[i]));
  }

  // An unsure verdict is put aside, as a later keyword may fail for sure.
  Verdict sure(Verdict verdict) {
    if (!verdict || !verdict->is_unsure) return verdict;
    if (!doubt) doubt = std::move(verdict);
    return nullptr;
  }
};

Verdict unsure(const Verdict& verdict) {
  auto copy = std::make_shared<Violation>(*verdict);
  copy->is_unsure = true;
  return copy;
}

std::string_view kind_name(const Instance& value) {
  constexpr std::string_view kNames[] = {"null",     "a boolean", "a number",
                                         "a string", "an array",  "an object"};
  return kNames[static_cast<size_t>(value.kind)];
}

// Of the failed branches of a union, the one that got furthest is most likely the one that was meant.
bool got_further(const Violation& a, const Violation& b) {
  const auto progress = [](const Violation& v) {
    return std::pair(v.keyword != "const" && v.keyword != "type", v.value->position);
  };
  return progress(a) > progress(b);
}

class Check {
 public:
  Check(const Rules& rules, Effort& budget) : rules_(rules), budget_(budget) {}

  // A shared rule is applied to each value once, or unions that refer to each other would take exponential
  // time.
  Outcome apply(const Rule& rule, const Instance& value) {
    budget_.spend(16 + (rules_.has_unevaluated ? value.children.size() : 0));
    if (!rule.is_shared) return evaluate(rule, value);
    if (const auto found = known_.find({&rule, &value}); found != known_.end()) return found->second;
    budget_.spend(64);
    return known_.emplace(std::pair(&rule, &value), evaluate(rule, value)).first->second;
  }

 private:
  Outcome evaluate(const Rule& rule, const Instance& value) {
    if (++open_count_ > kMaxOpenRules) {
      sdk::fail(sdk::Status::kBadArgument, "checking it takes more than ", kMaxOpenRules,
                " nested subschemas");
    }
    Visit visit{rule, value, Evaluated(rules_.has_unevaluated ? value.children.size() : 0)};
    Verdict verdict;
    for (const auto part : {&Check::general, &Check::by_kind, &Check::combined, &Check::negation,
                            &Check::conditional, &Check::unevaluated}) {
      verdict = visit.sure((this->*part)(visit));
      if (verdict) break;
    }
    --open_count_;
    return {std::move(verdict ? verdict : visit.doubt), std::move(visit.evaluated)};
  }

  template <class... Parts>
  [[gnu::noinline]] Verdict broken(const Visit& visit, std::string_view keyword, const Parts&... reason) {
    budget_.spend(64);
    return std::make_shared<Violation>(
        Violation{&visit.value, &visit.rule, std::string(keyword), sdk::concat(reason...)});
  }

  // Applies another rule to the same value.
  Verdict also(Visit& visit, const Rule& rule) {
    Outcome outcome = apply(rule, visit.value);
    visit.adopt(outcome);
    return std::move(outcome.verdict);
  }

  Verdict child(Visit& visit, const Rule& rule, size_t index) {
    visit.mark(index);
    return visit.sure(apply(rule, visit.value.children[index]).verdict);
  }

  std::string canonical(const Instance& value) {
    std::string text = value.canonical();
    budget_.spend(32 + (value.children.empty() ? 1 : 16) * text.size());
    return text;
  }

  // `noun` follows "min" and "max" in the keywords.
  Verdict counted(const Visit& visit, uint64_t count, Rule::Count range, std::string_view noun,
                  std::string_view what) {
    if (count < range.least)
      return broken(visit, sdk::concat("min", noun), "has fewer than ", range.least, ' ', what);
    if (count > range.most)
      return broken(visit, sdk::concat("max", noun), "has more than ", range.most, ' ', what);
    return nullptr;
  }

  Types type_of(const Instance& value) const {
    constexpr Types kTypes[] = {kNull, kBoolean, kFraction, kString, kArray, kObject};
    const bool is_integer =
        rules_.integers_have_only_digits ? value.has_only_digits : value.number.is_integer();
    return value.kind == Instance::Kind::kNumber && is_integer ? kInteger
                                                               : kTypes[static_cast<size_t>(value.kind)];
  }

  Verdict general(Visit& visit) {
    const Rule& rule = visit.rule;
    if (rule.is_false) return broken(visit, "", "is not allowed");
    if ((rule.types & type_of(visit.value)) == 0) {
      const bool needs_integer = visit.value.kind == Instance::Kind::kNumber && (rule.types & kInteger) != 0;
      if (needs_integer) return broken(visit, "type", "is not an integer");
      return broken(visit, "type", "must not be ", kind_name(visit.value));
    }
    if (rule.constant && *rule.constant != canonical(visit.value))
      return broken(visit, "const", "is not the required value");
    if (rule.allowed && !rule.allowed->contains(canonical(visit.value)))
      return broken(visit, "enum", "is not one of the listed values");
    return nullptr;
  }

  Verdict by_kind(Visit& visit) {
    switch (visit.value.kind) {
      case Instance::Kind::kNumber: return number(visit);
      case Instance::Kind::kString: return string(visit);
      case Instance::Kind::kArray: return array(visit);
      case Instance::Kind::kObject: return object(visit);
      default: return nullptr;
    }
  }

  Verdict number(const Visit& visit) {
    const Rule& rule = visit.rule;
    const Decimal& value = visit.value.number;
    budget_.spend((rule.divisor || rule.format != nullptr ? 128 : 0) + 8 * value.digit_count());
    for (const Rule::Bound& bound : rule.bounds) {
      if (bound.is_upper ? value > bound.value : value < bound.value) {
        return broken(visit, bound.keyword, bound.is_upper ? "is above " : "is below ", bound.text);
      }
      if (bound.is_exclusive && value == bound.value)
        return broken(visit, bound.keyword, "must not be ", bound.text);
    }
    if (rule.divisor && !value.is_multiple_of(rule.divisor->value)) {
      return broken(visit, "multipleOf", "is not a multiple of ", rule.divisor->text);
    }
    if (rule.format != nullptr && !rule.format->range.holds(value.rounded())) {
      return broken(visit, "format", "is outside the range of ", rule.format->name);
    }
    return nullptr;
  }

  Verdict string(const Visit& visit) {
    const Rule& rule = visit.rule;
    const std::string& text = visit.value.text;
    budget_.spend(text.size() / 4);
    const size_t length = length_of(text);
    if (Verdict verdict = counted(visit, length, rule.length, "Length", "characters")) return verdict;
    if (rule.pattern != nullptr && !rule.pattern->is_found_in(text, budget_)) {
      return broken(visit, "pattern", "does not match the pattern");
    }
    if (rule.is_regex && !compiles(text))
      return unsure(broken(visit, "format", "cannot be read as a regular expression"));
    if (rule.format_pattern == nullptr ||
        (length <= rule.format->max_length && rule.format_pattern->is_found_in(text, budget_)) ||
        pattern_overrules_format(rule)) {
      return nullptr;
    }
    if (rule.widest_format_pattern->is_found_in(text, budget_))
      return unsure(broken(visit, "format", "is not a usual form of the format ", rule.format->name));
    return broken(visit, "format", "does not have the format ", rule.format->name);
  }

  // As for the masks: if no text has both, the pattern asks for a form of its own, such as a time without an
  // offset.
  bool pattern_overrules_format(const Rule& rule) {
    if (rule.pattern == nullptr) return false;
    const auto [known, is_new] = overrules_.try_emplace({rule.pattern, rule.format});
    if (is_new) {
      const Automaton& texts = patterns_[rule.pattern_source].texts;
      known->second = texts.both(patterns_.own(rule.format->pattern), effort_).states().empty();
    }
    return known->second;
  }

  bool compiles(std::string_view source) {
    budget_.spend(1000 + 64 * source.size());
    size_t code_bytes = 0;
    try {
      code_bytes = Regex(source).code_bytes();
    } catch (const sdk::Error&) {
      return false;
    }
    budget_.spend(code_bytes);
    return true;
  }

  Verdict array(Visit& visit) {
    const Rule& rule = visit.rule;
    const std::vector<Instance>& items = visit.value.children;
    if (Verdict verdict = counted(visit, items.size(), rule.item_count, "Items", "items")) return verdict;
    for (size_t i = 0; i < items.size(); ++i) {
      const Rule* item = i < rule.first_items.size() ? rule.first_items[i] : rule.other_items;
      if (item == nullptr) break;
      if (Verdict verdict = child(visit, *item, i)) return verdict;
    }
    if (Verdict verdict = rule.contains != nullptr ? visit.sure(contained(visit)) : nullptr) return verdict;
    return rule.has_unique_items ? unique(visit) : nullptr;
  }

  Verdict contained(Visit& visit) {
    uint64_t least = 0;
    uint64_t most = 0;
    Verdict doubt;
    for (size_t i = 0; i < visit.value.children.size(); ++i) {
      const Verdict verdict = apply(*visit.rule.contains, visit.value.children[i]).verdict;
      if (surely_fails(verdict)) continue;
      visit.mark(i, verdict ? Mark::kPerhaps : Mark::kYes);
      ++most;
      if (verdict) doubt = verdict;
      if (!verdict) ++least;
    }
    const Rule::Count range = visit.rule.contained;
    if (least >= range.least && most <= range.most) return nullptr;
    if (doubt && most >= range.least && least <= range.most) return doubt;
    if (most == 0) return broken(visit, "contains", "has no matching item");
    return counted(visit, most < range.least ? most : least, range, "Contains", "matching items");
  }

  Verdict unique(const Visit& visit) {
    std::map<std::string, size_t> seen;
    for (size_t i = 0; i < visit.value.children.size(); ++i) {
      budget_.spend(64);
      const auto [first, is_new] = seen.emplace(canonical(visit.value.children[i]), i);
      if (!is_new) return broken(visit, "uniqueItems", "has equal items at ", first->second, " and ", i);
    }
    return nullptr;
  }

  Verdict object(Visit& visit) {
    const Rule& rule = visit.rule;
    std::set<std::string_view> names;
    for (size_t i = 0; i < visit.value.names.size(); ++i) {
      budget_.spend(48 + visit.value.names[i].text.size());
      names.insert(visit.value.names[i].text);
      if (Verdict verdict = member(visit, i)) return verdict;
    }
    if (Verdict verdict = counted(visit, names.size(), rule.member_count, "Properties", "properties"))
      return verdict;
    const auto has = [&](const std::string& name) {
      budget_.spend(16 + name.size());
      return names.contains(name);
    };
    for (const std::string& name : rule.required) {
      if (!has(name)) return broken(visit, "required", "lacks '", shortened(name), "'");
    }
    for (const Rule::Dependency& dependency : rule.dependencies) {
      if (!has(dependency.name)) continue;
      for (const std::string& name : dependency.required) {
        if (has(name)) continue;
        return broken(visit, dependency.keyword, "has '", shortened(dependency.name), "' but lacks '",
                      shortened(name), "'");
      }
      if (Verdict verdict = dependency.rule != nullptr ? visit.sure(also(visit, *dependency.rule)) : nullptr)
        return verdict;
    }
    return nullptr;
  }

  Verdict member(Visit& visit, size_t index) {
    const Rule& rule = visit.rule;
    const Instance& name = visit.value.names[index];
    if (const Verdict verdict = rule.names != nullptr ? apply(*rule.names, name).verdict : nullptr) {
      Verdict named =
          broken(visit, "propertyNames", "has the key '", shortened(name.text), "', which ", verdict->reason);
      if (!verdict->is_unsure) return named;
      visit.sure(unsure(named));
    }
    const auto listed = rule.properties.find(name.text);
    bool is_known = listed != rule.properties.end();
    if (Verdict verdict = is_known ? child(visit, *listed->second, index) : nullptr) return verdict;
    for (const auto& [pattern, matched] : rule.pattern_properties) {
      if (!pattern->is_found_in(name.text, budget_)) continue;
      is_known = true;
      if (Verdict verdict = child(visit, *matched, index)) return verdict;
    }
    return is_known || rule.other_members == nullptr ? nullptr : child(visit, *rule.other_members, index);
  }

  Verdict combined(Visit& visit) {
    for (const Rule* part : visit.rule.all_of) {
      if (Verdict verdict = visit.sure(also(visit, *part))) return verdict;
    }
    if (Verdict verdict = visit.sure(alternatives(visit, "anyOf", visit.rule.any_of))) return verdict;
    return alternatives(visit, "oneOf", visit.rule.one_of);
  }

  Verdict alternatives(Visit& visit, std::string_view keyword, const std::vector<const Rule*>& branches) {
    std::optional<size_t> matched;
    Verdict furthest;
    Verdict doubt;
    for (size_t i = 0; i < branches.size(); ++i) {
      if (Verdict verdict = also(visit, *branches[i])) {
        if (verdict->is_unsure) doubt = verdict;
        if (!furthest || got_further(*verdict, *furthest)) furthest = std::move(verdict);
        continue;
      }
      if (keyword == "anyOf" && visit.evaluated.empty()) return nullptr;
      if (keyword == "oneOf" && matched)
        return broken(visit, keyword, "matches both alternative ", *matched, " and ", i);
      matched = i;
    }
    if (matched && keyword == "oneOf" && doubt)
      return unsure(broken(visit, keyword, "may match another alternative than ", *matched));
    if (matched || branches.empty()) return nullptr;
    if (doubt) return doubt;
    const bool says_little = furthest->keyword == "type" || furthest->keyword == "const";
    return says_little ? broken(visit, keyword, "matches none of the alternatives") : furthest;
  }

  Verdict negation(Visit& visit) {
    if (visit.rule.negated == nullptr) return nullptr;
    const Verdict verdict = apply(*visit.rule.negated, visit.value).verdict;
    if (surely_fails(verdict)) return nullptr;
    return verdict ? unsure(broken(visit, "not", "may match what it must not"))
                   : broken(visit, "not", "matches what it must not");
  }

  Verdict conditional(Visit& visit) {
    const Rule& rule = visit.rule;
    if (rule.condition == nullptr) return nullptr;
    const Verdict test = also(visit, *rule.condition);
    if (!test || !test->is_unsure) {
      const Rule* consequence = test ? rule.otherwise : rule.then;
      return consequence != nullptr ? also(visit, *consequence) : nullptr;
    }
    // Either may apply, so only a verdict that both share is sure.
    const auto perhaps = [&](const Rule* consequence) {
      const Outcome outcome = consequence != nullptr ? apply(*consequence, visit.value) : Outcome();
      visit.adopt(outcome, Mark::kPerhaps);
      return outcome.verdict;
    };
    Verdict then = perhaps(rule.then);
    const Verdict otherwise = perhaps(rule.otherwise);
    if (surely_fails(then) && surely_fails(otherwise)) return then;
    return then || otherwise ? unsure(then ? then : otherwise) : nullptr;
  }

  Verdict unevaluated(Visit& visit) {
    const bool is_array = visit.value.kind == Instance::Kind::kArray;
    const Rule* rest = is_array ? visit.rule.unevaluated_items : visit.rule.unevaluated_members;
    for (size_t i = 0; rest != nullptr && i < visit.evaluated.size(); ++i) {
      const Mark mark = std::exchange(visit.evaluated[i], Mark::kYes);
      if (mark == Mark::kYes) continue;
      const Verdict verdict = apply(*rest, visit.value.children[i]).verdict;
      if (Verdict sure = visit.sure(verdict && mark == Mark::kPerhaps ? unsure(verdict) : verdict))
        return sure;
    }
    return nullptr;
  }

  const Rules& rules_;
  Effort& budget_;
  std::map<std::pair<const Rule*, const Instance*>, Outcome> known_;
  size_t open_count_ = 0;
  Effort effort_;
  Patterns patterns_{effort_};
  std::map<std::pair<const Regex*, const Format*>, bool> overrules_;
};

std::string pointer_to(const Instance& target, const Instance& root) {
  std::string pointer;
  for (const Instance* at = &root; at->position != target.position;) {
    const auto next = std::ranges::upper_bound(at->children, target.position, {}, &Instance::position) - 1;
    const auto index = static_cast<size_t>(next - at->children.begin());
    pointer += at->names.empty() ? sdk::concat('/', index) : pointer_step(at->names[index].text);
    at = &*next;
  }
  return pointer;
}

std::string first_fault(const Rules& rules, const Instance& root, Effort& budget) {
  const Verdict verdict = Check(rules, budget).apply(rules.rules.front(), root).verdict;
  if (!verdict) return {};
  const std::string pointer = pointer_to(*verdict->value, root);
  const std::string cause = verdict->keyword.empty() ? "false" : sdk::concat("'", verdict->keyword, "'");
  return sdk::concat("the value", pointer.empty() ? "" : " at ", pointer, ' ', verdict->reason, " (", cause,
                     " at ", verdict->rule->place(), ')');
}

}  // namespace
}  // namespace validation

Validator::Validator(const nlohmann::ordered_json& schema)
    : rules_(std::make_shared<validation::Rules>(schema)) {}

std::string Validator::fault(std::string_view reply) const {
  using validation::Fractions;
  try {
    Effort budget("checking it");
    budget.spend(reply.size());
    const validation::Document exact = validation::read_document(reply, Fractions::kExact);
    std::string found = validation::first_fault(*rules_, exact.root, budget);
    if (!found.empty() || !exact.has_long_fraction) return found;
    // Most clients read 0.99999999999999999 as 1, so the reply has to be valid that way too.
    return validation::first_fault(*rules_, validation::read_document(reply, Fractions::kAsDoubles).root,
                                   budget);
  } catch (const sdk::Error& error) {
    return error.what();
  }
}

}  // namespace aprhost::grammar

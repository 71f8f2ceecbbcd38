#include "libs/grammar/json_rules.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>

#include "aprhost/sdk/json.hpp"
#include "libs/grammar/schema/scalar_rules.hpp"

namespace aprhost::grammar {
namespace {

using sdk::Json;
using sdk::Status;
using Id = Grammar::Id;
using Spelling = TextRule::Spelling;

// After a bracket or comma and before a closing bracket. With more freedom, a small model gets lost in it.
constexpr std::string_view kSpace = "^( ?|\\n[ \\t]{0,40})$";

// The items that `contains` asks for come among the first so many more.
constexpr uint64_t kMaxItemsBetween = 16;
constexpr uint64_t kMaxContained = 16;
// Of the integers in a range, when they are listed to keep items unique.
constexpr int kMaxListedIntegers = 256;

// What is left of a greatest count.
uint32_t remaining(uint64_t most, uint64_t used) {
  return most >= kUnbounded ? kUnbounded : clamped(most - used);
}

class Compiler {
 public:
  // With a quote, it writes the notation of terse_object.
  Compiler(Grammar& grammar, const Json& json, bool keeps_order, const Quote* quote = nullptr)
      : g_(grammar),
        effort_(grammar.effort()),
        schema_(json, grammar.patterns(), effort_),
        alternatives_(schema_, grammar.patterns(), effort_),
        keeps_order_(keeps_order),
        terse_(terse_of(quote)) {
    if (const std::optional<sdk::Error>& fault = schema_.fault()) sdk::fail(fault->status(), fault->what());
  }

  Id root(Types types) {
    const Id id = g_.choice();
    fill(id, {0}, types);
    return finish(id);
  }

  Id tagged_root(const MemberTags& tags) {
    const MemberTypes types = alternatives_.member_types();
    const Id open = g_.literal(std::string(tags.before_name));
    const Id between = g_.literal(">\n");
    const Id close = g_.literal("\n");
    // Models forget it between two members, and the next member would then be held to be part of a string.
    const Id end = g_.literal(sdk::concat(tags.end, '\n'));
    const Automaton& names = g_.patterns().own("^[^<>\\n]+$");
    const auto listed = [&](std::string_view name, const Conjunction& value) {
      const Id after = g_.sequence({between, bare_value(value, types[name], tags.end), close});
      return Member{open, std::string(name), names.matches(name) ? after : never_};
    };
    const auto other = [&](const Shape& shape, const Automaton& free, const Conjunction& value) {
      std::vector<std::string_view> typed;
      for (const auto& member : types.listed) typed.emplace_back(member.first);
      const Automaton untyped = free.both(names, effort_).minus(Automaton::words(typed, effort_), effort_);
      return g_.sequence({open, strings(shape.names, {Spelling::kPlain, &untyped}), between,
                          bare_value(value, types.others, tags.end), close});
    };
    const auto spell = [&](std::string_view part) { return g_.literal(std::string(part)); };
    const Id id = g_.choice();
    for (const Shape& shape : alternatives_.of({0})) {
      if ((shape.types & kObject) == 0) continue;
      g_.add_option(id, g_.nested({members(shape, {listed, other, spell, g_.optional(end), end, nothing_})}));
    }
    return finish(id);
  }

 private:
  using Member = MemberSet::Member;

  // How the members of an object are written.
  struct Notation {
    std::function<Member(std::string_view name, const Conjunction& value)> listed;
    std::function<Id(const Shape& shape, const Automaton& names, const Conjunction& value)> other;
    MemberSet::Spell spell;
    Id separator;
    Id close;
    Id close_empty;
  };

  struct Terse {
    Id quote;
    StringForm strings;
    const Automaton* bare_names;
  };

  std::optional<Terse> terse_of(const Quote* quote) {
    if (quote == nullptr) return std::nullopt;
    const std::string name = sdk::concat("without ", quote->text);
    const Automaton& texts = g_.shared_texts(name, [&] { return Automaton::without(quote->text, effort_); });
    return Terse{quote->rule, {Spelling::kPlain, &texts, name}, &g_.patterns().own("^[A-Za-z0-9_$.@-]+$")};
  }

  // Rules for values are made empty and filled here, so that a schema may refer to itself.
  Id finish(Id root) {
    while (!unfilled_.empty()) {
      const auto entry = unfilled_.back();
      unfilled_.pop_back();
      fill(entry->second, entry->first.first, kAnyType, entry->first.second);
    }
    g_.find_depths();
    if (g_[root].depth == kUnbounded) {
      sdk::fail(Status::kBadArgument, "no value satisfies the schema at ", schema_.place(culprit(root)));
    }
    if (g_[root].depth > kMaxNesting) {
      sdk::fail(Status::kBadArgument, "every value that satisfies it is nested deeper than ", kMaxNesting,
                " levels");
    }
    return root;
  }

  // The innermost subschema on a path of rules that match nothing.
  uint32_t culprit(Id id) const {
    std::map<Id, uint32_t> subschemas;
    for (const auto& value : values_) {
      const auto is_written = [](uint32_t number) { return number != Schema::kNothing && number < kNegated; };
      const auto first = std::ranges::find_if(value.first.first, is_written);
      if (first != value.first.first.end()) subschemas[value.second] = *first;
    }
    uint32_t found = 0;
    for (std::set<Id> seen; seen.insert(id).second;) {
      if (subschemas.contains(id)) found = subschemas[id];
      const std::vector<Id>& parts = g_[id].parts;
      const auto next =
          std::find_if(parts.begin(), parts.end(), [&](Id part) { return g_[part].depth == kUnbounded; });
      if (next != parts.end()) id = *next;
    }
    return found;
  }

  Id value(const Conjunction& conjunction, bool is_distinct = false) {
    const auto [entry, is_new] = values_.try_emplace({conjunction, is_distinct && !terse_});
    if (is_new) {
      entry->second = g_.choice();
      unfilled_.push_back(entry);
    }
    return entry->second;
  }

  void fill(Id choice, const Conjunction& conjunction, Types wanted, bool is_distinct = false) {
    const Alternatives::Shapes& shapes = alternatives_.of(conjunction);
    const auto add = [&](Id option) { g_.add_option(choice, option); };
    Types types = 0;
    for (const Shape& shape : shapes) {
      const Types own = shape.written_types() & wanted;
      types |= own;
      if (!shape.values) {
        if ((own & kArray) != 0) add(array(shape));
        if ((own & kObject) != 0) add(object(shape));
        continue;
      }
      for (const Json* listed : *shape.values) {
        if (listed->is_structured() && (type_of(*listed) & own) != 0 && alternatives_.admits(shape, *listed))
          add(exactly(*listed));
      }
    }
    const auto marked = [&](Id texts) { return is_distinct ? g_.distinct(texts) : texts; };
    if ((types & kString) != 0) {
      add(quoted(marked(
          strings(conjunction, terse_ ? terse_->strings : StringForm{Spelling::kJson, nullptr, "json"}))));
    }
    if ((types & kNumber) != 0) add(marked(number_rule(g_, alternatives_, shapes)));
    for (const Json& word : {Json(), Json(true), Json(false)}) {
      if ((types & type_of(word)) != 0 && alternatives_.admits(conjunction, word)) add(exactly(word));
    }
  }

  Id strings(const Conjunction& conjunction, const StringForm& form) {
    return string_rule(g_, alternatives_, alternatives_.of(conjunction), form);
  }

  Id quoted(Id text) { return g_.sequence({quote_, text, quote_}); }

  // A part of a string. Outside ASCII, a character may also be written as an escape.
  Id spell(std::string_view text) {
    const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
    if (terse_ || std::ranges::all_of(text, is_plain)) return g_.literal(std::string(text));
    return g_.shared(sdk::concat("spelled ", text),
                     [&] { return g_.text(Automaton::words({text}, effort_), Spelling::kJson); });
  }

  Member string_then(std::string_view text, Id rest) {
    const bool can_be_written = !terse_ || terse_->strings.within->matches(text);
    return {quote_, std::string(text), can_be_written ? g_.sequence({quote_, rest}) : never_};
  }

  Member name_then(std::string_view name, Id value) {
    const Id rest = g_.sequence({colon_, value});
    if (terse_ && terse_->bare_names->matches(name)) return {nothing_, std::string(name), rest};
    return string_then(name, rest);
  }

  Id whole(const Member& member) { return g_.sequence({member.before, spell(member.key), member.after}); }

  Id exactly(const Json& json) {
    if (json.is_null()) return null_;
    if (json.is_string()) return whole(string_then(json.get_ref<const std::string&>(), nothing_));
    if (!json.is_structured()) return g_.literal(is_number(json) ? number_text(json) : json.dump());
    std::vector<Id> parts = {json.is_array() ? open_array_ : open_object_};
    for (auto item = json.begin(); item != json.end(); ++item) {
      if (item != json.begin()) parts.push_back(comma_);
      parts.push_back(json.is_object() ? whole(name_then(item.key(), exactly(*item))) : exactly(*item));
    }
    if (!json.empty()) parts.push_back(space_);
    parts.push_back(json.is_array() ? end_array_ : end_object_);
    return g_.nested(std::move(parts));
  }

  // All the values, if they are few enough to list.
  std::optional<std::vector<Json>> list_values(const Conjunction& conjunction) {
    std::vector<Json> candidates = {Json(), Json(true), Json(false)};
    for (const Shape& shape : alternatives_.of(conjunction)) {
      if (shape.values) {
        for (const Json* value : *shape.values) candidates.push_back(*value);
        continue;
      }
      if ((shape.types & ~(kNull | kBoolean | kInteger)) != 0) return std::nullopt;
      if ((shape.types & kInteger) == 0) continue;
      const NumberRange& range = shape.range;
      if (range.most - range.least > kMaxListedIntegers || std::fabs(range.least) > 0x1p53L)
        return std::nullopt;
      effort_.spend(4 * kMaxListedIntegers);
      for (auto number = static_cast<int64_t>(range.least); number <= range.most; ++number)
        candidates.emplace_back(number);
    }
    std::set<std::string> seen;
    std::erase_if(candidates, [&](const Json& value) {
      return !seen.insert(value_key(value, effort_)).second || !alternatives_.admits(conjunction, value);
    });
    return candidates;
  }

  Id unique_items(const std::vector<Json>& values, Count count) {
    std::vector<Member> items;
    for (const Json& value : values) {
      if (value.is_string()) {
        items.push_back(string_then(value.get_ref<const std::string&>(), nothing_));
      } else {
        items.push_back(is_number(value) ? Member{nothing_, number_text(value), nothing_}
                                         : Member{nothing_, "", exactly(value)});
      }
    }
    const MemberSet::Layout layout{
        never_, comma_, close_array_, end_array_, clamped(count.least), clamped(count.most)};
    return g_.members({g_, std::move(items), layout, [&](std::string_view part) { return spell(part); }});
  }

  Id array(const Shape& shape) {
    const Count count = shape.item_count;
    const Conjunction& items =
        shape.items.empty() && shape.contained.empty() ? shape.unevaluated_items : shape.items;
    if (shape.unique_items && shape.prefix.empty() && shape.contained.empty()) {
      if (const auto values = list_values(items))
        return g_.nested({open_array_, unique_items(*values, count)});
    }
    // Only the first `contains` is enforced.
    const size_t wanted =
        shape.contained.empty() || shape.contained[0].least > kMaxContained ? 0 : shape.contained[0].least;
    const size_t listed =
        std::min<uint64_t>(shape.prefix.size() + (wanted == 0 ? 0 : wanted + kMaxItemsBetween), count.most);
    // From the back: rest[n] is all from one item on, when n of those that are wanted have come before it.
    std::vector<Id> rest(wanted + 1, never_);
    if (listed < count.most) {
      const Id item = value(items, shape.unique_items);
      const uint32_t least = count.least > listed ? clamped(count.least - listed - 1) : 0;
      const Id more = g_.repeat(g_.sequence({comma_, item}), least, remaining(count.most, listed + 1));
      rest[wanted] = g_.sequence({item, more, close_array_});
    }
    for (size_t i = listed; i-- > 0;) {
      const Conjunction& item = i < shape.prefix.size() ? shape.prefix[i] : items;
      std::vector<Id> after;
      after.reserve(rest.size());
      for (const Id next : rest) after.push_back(g_.sequence({comma_, next}));
      if (i + 1 >= count.least) after[wanted] = g_.choice({after[wanted], close_array_});
      for (size_t found = 0; found <= wanted; ++found) {
        rest[found] = g_.sequence({value(item, shape.unique_items), after[found]});
        if (found == wanted) continue;
        Conjunction both = item;
        conjoin(both, {shape.contained[0].subschema}, effort_);
        rest[found] =
            g_.choice({rest[found], g_.sequence({value(both, shape.unique_items), after[found + 1]})});
      }
    }
    return g_.nested({open_array_, count.least + wanted == 0 ? g_.choice({rest[0], end_array_}) : rest[0]});
  }

  Id object(const Shape& shape) {
    const auto listed = [&](std::string_view name, const Conjunction& member) {
      return name_then(name, value(member));
    };
    const auto other = [&](const Shape& /*shape*/, const Automaton& free, const Conjunction& member) {
      const Automaton names = terse_ ? free.both(*terse_->bare_names, effort_) : free;
      const Id name = terse_ ? strings(shape.names, {Spelling::kPlain, &names})
                             : quoted(g_.distinct(strings(
                                   shape.names, {Spelling::kJson, &names, names.is_any() ? "json" : ""})));
      return g_.sequence({name, colon_, value(member)});
    };
    const auto spelled = [&](std::string_view part) { return spell(part); };
    return g_.nested(
        {open_object_, members(shape, {listed, other, spelled, comma_, close_object_, end_object_})});
  }

  // The members that the shape does not name, if it invites them or names none.
  Id other_members(const Shape& shape, const std::vector<std::string_view>& names, const Notation& notation) {
    if (!shape.is_open()) return never_;
    std::vector<Id> options;
    std::optional<Automaton> taken;
    const std::vector<Alternatives::OtherMembers>& groups = alternatives_.other_members(shape);
    for (const Alternatives::OtherMembers& group : groups) {
      // Beside patterns, as beside `properties`, names that nothing describes are not written.
      if (group.value.empty() && groups.size() > 1 && shape.invites_others) continue;
      if (alternatives_.of(group.value).empty()) continue;
      if (!taken) taken = Automaton::words(names, effort_);
      options.push_back(notation.other(
          shape, names.empty() ? group.names : group.names.minus(*taken, effort_), group.value));
    }
    return g_.choice(std::move(options));
  }

  Id members(const Shape& shape, const Notation& notation) {
    effort_.spend(shape.weight());
    const std::vector<std::string_view> names = shape.named_members();
    std::vector<Member> all;
    std::map<std::string_view, uint32_t> places;
    for (const std::string_view name : names) {
      places.emplace(name, all.size());
      all.push_back(notation.listed(name, alternatives_.member(shape, name)));
      if (!shape.names.empty() && !alternatives_.admits(shape.names, name)) all.back().after = never_;
    }
    for (const std::vector<std::string_view>* list : {&shape.required, &shape.discriminators}) {
      for (const std::string_view name : *list) all[places.at(name)].is_required = true;
    }
    for (const Shape::Need& need : shape.needs) {
      if (places.contains(need.name)) all[places[need.name]].needs.push_back(places.at(need.needed));
    }
    const MemberSet::Layout layout{other_members(shape, names, notation),
                                   notation.separator,
                                   notation.close,
                                   notation.close_empty,
                                   clamped(shape.member_count.least),
                                   clamped(shape.member_count.most),
                                   keeps_order_};
    return g_.members({g_, std::move(all), layout, notation.spell});
  }

  // `types` are those that the reader of the reply will consider.
  Id bare_value(const Conjunction& conjunction, Types types, std::string_view end) {
    constexpr std::pair<Types, std::string_view> kLookalikes[] = {
        {kNull, "^(null|None)$"},
        {kBoolean, "^([tT]rue|[fF]alse)$"},
        {kNumber, "^-?(0|[1-9]\\d*)(\\.\\d+)?([eE][+-]?\\d+)?$"},
        {kArray, "^\\["},
        {kObject, "^\\{"}};
    const std::string name = sdk::concat("bare ", types, ' ', end);
    const auto make = [&] {
      Automaton texts = Automaton::without(sdk::concat('\n', end), effort_, 1);
      for (const auto& [type, pattern] : kLookalikes) {
        if ((types & type) != 0) texts = texts.minus(g_.patterns().own(pattern), effort_);
      }
      return texts;
    };
    const Id id = g_.choice({strings(conjunction, {Spelling::kPlain, &g_.shared_texts(name, make), name})});
    fill(id, conjunction, kAnyType & ~kString);
    if (alternatives_.admits(conjunction, nullptr)) g_.add_option(id, g_.literal("None"));
    if (alternatives_.admits(conjunction, true)) g_.add_option(id, g_.literal("True"));
    if (alternatives_.admits(conjunction, false)) g_.add_option(id, g_.literal("False"));
    return id;
  }

  Grammar& g_;
  Effort& effort_;
  const Schema schema_;
  Alternatives alternatives_;
  const bool keeps_order_;  // Of required members.
  const std::optional<Terse> terse_;
  using Values = std::map<std::pair<Conjunction, bool>, Id>;  // And whether its texts are distinct.
  Values values_;
  std::vector<Values::const_iterator> unfilled_;

  const Id nothing_ = g_.sequence({});
  const Id never_ = g_.choice();
  const Id space_ = terse_ ? nothing_ : g_.pattern(kSpace);
  const Id quote_ = terse_ ? terse_->quote : g_.literal("\"");
  const Id colon_ = g_.pattern(terse_ ? "^:$" : "^: ?$");
  const Id null_ = terse_ ? g_.pattern("^(null|None)$") : g_.literal("null");
  const Id comma_ = g_.sequence({g_.literal(","), space_});
  const Id open_array_ = g_.sequence({g_.literal("["), space_});
  const Id end_array_ = g_.literal("]");
  const Id open_object_ = g_.sequence({g_.literal("{"), space_});
  const Id end_object_ = g_.literal("}");
  const Id close_array_ = g_.sequence({space_, end_array_});
  const Id close_object_ = g_.sequence({space_, end_object_});
};

}  // namespace

Id json_value(Grammar& grammar, const Json& schema) { return Compiler(grammar, schema, true).root(kAnyType); }

Id json_object(Grammar& grammar, const Json& schema) {
  return Compiler(grammar, schema, false).root(kObject);
}

Id terse_object(Grammar& grammar, const Json& schema, const Quote& quote) {
  return Compiler(grammar, schema, false, &quote).root(kObject);
}

Id tagged_members(Grammar& grammar, const Json& schema, const MemberTags& tags) {
  return Compiler(grammar, schema, false).tagged_root(tags);
}

}  // namespace aprhost::grammar

#include "libs/grammar/json_rules.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <tuple>

#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/grammar/alternatives.hpp"
#include "libs/grammar/pattern.hpp"

namespace aprhost::grammar {
namespace {

using sdk::Json;
using sdk::Status;
using Id = Grammar::Id;
using Spelling = TextRule::Spelling;

// After a bracket or comma and before a closing bracket. With more freedom, a small model gets lost in it.
constexpr std::string_view kSpace = "^( ?|\\n[ \\t]{0,40})$";

uint32_t clamped(uint64_t count) { return static_cast<uint32_t>(std::min<uint64_t>(count, kUnbounded)); }

// What is left of a greatest count.
uint32_t remaining(uint64_t most, uint64_t used) {
  return most >= kUnbounded ? kUnbounded : clamped(most - used);
}

class Compiler {
 public:
  // With a quote, it writes the notation of terse_object.
  Compiler(Grammar& grammar, const Json& json, const Quote* quote = nullptr)
      : g_(grammar),
        effort_(grammar.effort()),
        schema_(json, effort_),
        alternatives_(schema_, effort_),
        terse_(terse_of(quote)) {
    if (const std::optional<sdk::Error>& fault = schema_.fault()) sdk::fail(fault->status(), fault->what());
    alternatives_.require_disjoint_branches();
  }

  Id root(Types types) {
    const Id id = g_.choice();
    for (const Shape& shape : alternatives_.of({0})) add_options(id, shape, types);
    return finish(id);
  }

  Id tagged_root(const MemberTags& tags) {
    const MemberTypes types = alternatives_.member_types();
    const Id open = g_.literal(std::string(tags.before_name));
    const Id between = g_.literal(">\n");
    const Id close = g_.literal(sdk::concat('\n', tags.end, '\n'));
    const Automaton names = compile_pattern("^[^<>\\n]{1,128}$", effort_);
    const Id id = g_.choice();
    for (const Shape& shape : alternatives_.of({0})) {
      if ((shape.types & kObject) == 0) continue;
      if (shape.values)
        refuse(shape, "enum", "is not enforced on all arguments at once in this model's syntax");
      const auto listed = [&](std::string_view name) {
        if (!names.matches(name))
          refuse(shape, "properties", "has a name that this model's syntax cannot hold");
        return g_.sequence({open, g_.literal(std::string(name)), between,
                            bare_value(shape.member(name), types[name], tags.end), close});
      };
      const auto other = [&](const Automaton& taken) {
        std::vector<std::string_view> typed;
        for (const auto& member : types.listed) typed.emplace_back(member.first);
        const Automaton free = names.minus(taken, effort_).minus(Automaton::words(typed, effort_), effort_);
        return g_.sequence({open, strings(shape.names, free, Spelling::kPlain), between,
                            bare_value(shape.other_members, types.others, tags.end), close});
      };
      g_.add_option(id, g_.nested({members(shape, {listed, other, nothing_, nothing_, nothing_})}));
    }
    return finish(id);
  }

 private:
  // How the members of an object are written.
  struct Layout {
    std::function<Id(std::string_view name)> listed;
    std::function<Id(const Automaton& taken_names)> other;
    Id separator;
    Id close;
    Id close_empty;
  };

  struct Terse {
    Id quote;
    Automaton texts;  // That may stand between quotes.
    Automaton bare_names;
  };

  std::optional<Terse> terse_of(const Quote* quote) {
    if (quote == nullptr) return std::nullopt;
    return Terse{quote->rule, Automaton::without(quote->text, effort_),
                 compile_pattern("^[A-Za-z0-9_$.@-]+$", effort_)};
  }

  [[noreturn]] void refuse(const Shape& shape, std::string_view keyword, std::string_view reason) const {
    sdk::fail(Status::kBadArgument, schema_.place(keyword, shape.subschema), ' ', reason);
  }

  // Rules for values are made empty and filled here, so that a schema may refer to itself.
  Id finish(Id root) {
    while (!unfilled_.empty()) {
      const auto entry = unfilled_.back();
      unfilled_.pop_back();
      for (const Shape& shape : alternatives_.of(entry->first)) add_options(entry->second, shape, kAnyType);
    }
    g_.settle();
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
      if (!value.first.empty()) subschemas[value.second] = value.first[0];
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

  Id value(const Conjunction& conjunction) {
    const auto [entry, is_new] = values_.try_emplace(conjunction);
    if (is_new) {
      entry->second = g_.choice();
      unfilled_.push_back(entry);
    }
    return entry->second;
  }

  // A schema that lists members or items and forgets its `type` means an object or an array.
  static Types written_types(const Shape& shape) {
    return shape.types == kAnyType && shape.implied != 0 && !shape.values ? shape.implied : shape.types;
  }

  void add_options(Id choice, const Shape& shape, Types wanted) {
    const Types types = written_types(shape) & wanted;
    const auto add = [&](Id option) { g_.add_option(choice, option); };
    if ((types & kString) != 0)
      add(quoted(terse_ ? strings(shape, &terse_->texts, Spelling::kPlain)
                        : strings(shape, nullptr, Spelling::kJson)));
    if (shape.values) {
      for (const Json* listed : *shape.values) {
        if ((type_of(*listed) & types & ~kString) != 0 && alternatives_.admits(shape, *listed))
          add(exactly(*listed));
      }
      return;
    }
    if ((types & kNull) != 0) add(null_);
    if ((types & kBoolean) != 0) add(g_.choice({g_.literal("true"), g_.literal("false")}));
    if ((types & kNumber) != 0) add(number(shape));
    if ((types & kArray) != 0) add(array(shape));
    if ((types & kObject) != 0) add(object(shape));
  }

  Id quoted(Id text) { return g_.sequence({quote_, text, quote_}); }

  // Outside ASCII, a character may also be written as an escape.
  Id exact_string(std::string_view text) {
    if (terse_) return quoted(g_.text(Automaton::words({text}, effort_).both(terse_->texts, effort_)));
    const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
    if (std::all_of(text.begin(), text.end(), is_plain)) return g_.literal(sdk::concat('"', text, '"'));
    return quoted(g_.text(Automaton::words({text}, effort_), Spelling::kJson));
  }

  Id exact_name(std::string_view name) {
    return terse_ && terse_->bare_names.matches(name) ? g_.literal(std::string(name)) : exact_string(name);
  }

  Id exactly(const Json& json) {
    if (json.is_null()) return null_;
    if (json.is_string()) return exact_string(json.get_ref<const std::string&>());
    if (!json.is_structured()) return g_.literal(json.dump());
    std::vector<Id> parts = {json.is_array() ? open_array_ : open_object_};
    for (auto item = json.begin(); item != json.end(); ++item) {
      if (item != json.begin()) parts.push_back(comma_);
      if (json.is_object()) parts.insert(parts.end(), {exact_name(item.key()), colon_});
      parts.push_back(exactly(*item));
    }
    if (!json.empty()) parts.push_back(space_);
    parts.push_back(json.is_array() ? end_array_ : end_object_);
    return g_.nested(std::move(parts));
  }

  Id strings(const Shape& shape, const Automaton* within, Spelling spelling) {
    Count length = shape.length;
    for (const Format* format : shape.formats) length.narrow({0, format->max_length});
    Automaton texts;
    if (shape.values) {
      std::vector<std::string_view> words;
      for (const Json* listed : *shape.values) {
        if (listed->is_string() && alternatives_.admits(shape, *listed)) {
          words.emplace_back(listed->get_ref<const std::string&>());
        }
      }
      texts = Automaton::words(std::move(words), effort_);
      length = {};
    } else {
      texts = alternatives_.strings(shape);
    }
    if (within != nullptr) texts = texts.both(*within, effort_);
    return g_.text(std::move(texts), spelling, clamped(length.least), clamped(length.most));
  }

  Id strings(const Conjunction& conjunction, const Automaton& within, Spelling spelling) {
    const Id id = g_.choice();
    for (const Shape& shape : alternatives_.of(conjunction)) {
      if ((written_types(shape) & kString) != 0) g_.add_option(id, strings(shape, &within, spelling));
    }
    return id;
  }

  Id number(const Shape& shape) {
    NumberRange range = shape.range;
    for (const Format* format : shape.formats) range.narrow(format->range);
    const bool integers_only = (shape.types & kFraction) == 0;
    const auto [entry, is_new] =
        numbers_.try_emplace({range.least, range.most, range.multiple, integers_only});
    if (is_new) entry->second = g_.text(number_texts(range, integers_only, effort_));
    return entry->second;
  }

  Id array(const Shape& shape) {
    const Count count = shape.item_count;
    if (shape.unique_items && count.most > 1) refuse(shape, "uniqueItems", "is not enforced");
    const Id close = g_.sequence({space_, end_array_});
    const size_t listed = std::min<uint64_t>(shape.prefix.size(), count.most);
    // From the back: `rest` is all from one item on.
    Id rest = g_.choice();
    if (listed < count.most) {
      const Id item = value(shape.items);
      const uint32_t least = count.least > listed ? clamped(count.least - listed - 1) : 0;
      const Id more = g_.repeat(g_.sequence({comma_, item}), least, remaining(count.most, listed + 1));
      rest = g_.sequence({item, more, close});
    }
    for (size_t i = listed; i-- > 0;) {
      const Id after = g_.choice({g_.sequence({comma_, rest})});
      if (i + 1 >= count.least) g_.add_option(after, close);
      rest = g_.sequence({value(shape.prefix[i]), after});
    }
    return g_.nested({open_array_, count.least == 0 ? g_.choice({rest, end_array_}) : rest});
  }

  Id object(const Shape& shape) {
    const auto listed = [&](std::string_view name) {
      return g_.sequence({exact_name(name), colon_, value(shape.member(name))});
    };
    const auto other = [&](const Automaton& taken) {
      const Id name =
          terse_ ? strings(shape.names, terse_->bare_names.minus(taken, effort_), Spelling::kPlain)
                 : quoted(strings(shape.names, Automaton::any().minus(taken, effort_), Spelling::kJson));
      return g_.sequence({name, colon_, value(shape.other_members)});
    };
    const Id close = g_.sequence({space_, end_object_});
    return g_.nested({open_object_, members(shape, {listed, other, comma_, close, end_object_})});
  }

  // The listed members in their order, and then others if the schema invites them or lists none.
  Id members(const Shape& shape, const Layout& layout) {
    effort_.spend(shape.weight());
    std::vector<std::string_view> names = shape.order;
    std::set<std::string_view> required;
    for (const std::vector<std::string_view>* list : {&shape.required, &shape.discriminators}) {
      for (const std::string_view name : *list) {
        if (required.insert(name).second && !shape.properties.contains(name)) names.push_back(name);
      }
    }
    if (terse_)
      std::ranges::stable_sort(names, {}, [](std::string_view name) { return sdk::lower_case(name); });
    const Count count = shape.member_count;
    if (count.most < std::max<uint64_t>(required.size(), count.least)) return g_.choice();
    if (count.least > std::max<size_t>(required.size(), 1)) {
      refuse(shape, "minProperties", "is enforced only up to 1 or the number of required members");
    }
    if (count.most < names.size() && count.most > required.size()) {
      refuse(shape, "maxProperties", "is not enforced where it limits the choice of listed members");
    }

    // From the back: `rest` is at least one member from some place on, and the end.
    Id rest = g_.choice();
    const bool open =
        shape.invites_others || (shape.implied & kObject) == 0 || (names.empty() && count.least > 0);
    if (open && count.most > names.size()) {
      const Id other = layout.other(Automaton::words(names, effort_));
      const Id more =
          g_.repeat(g_.sequence({layout.separator, other}), 0, remaining(count.most, names.size() + 1));
      rest = g_.sequence({other, more, layout.close});
    }
    bool may_end = true;
    for (size_t i = names.size(); i-- > 0;) {
      const bool is_required = required.contains(names[i]);
      if (!is_required && count.most == required.size()) continue;
      const Id after = g_.choice({g_.sequence({layout.separator, rest})});
      if (may_end) g_.add_option(after, layout.close);
      const bool is_allowed = shape.names.empty() || alternatives_.admits(shape.names, names[i]);
      const Id here = g_.sequence({is_allowed ? layout.listed(names[i]) : g_.choice(), after});
      rest = is_required ? here : g_.choice({here, rest});
      may_end = may_end && !is_required;
    }
    return may_end && count.least == 0 ? g_.choice({rest, layout.close_empty}) : rest;
  }

  // `types` are those that the reader of the reply will consider.
  Id bare_value(const Conjunction& conjunction, Types types, std::string_view end) {
    constexpr std::pair<Types, std::string_view> kLookalikes[] = {
        {kNull, "^(null|None)$"},
        {kBoolean, "^([tT]rue|[fF]alse)$"},
        {kNumber, "^-?(0|[1-9]\\d*)(\\.\\d+)?([eE][+-]?\\d+)?$"},
        {kArray, "^\\["},
        {kObject, "^\\{"}};
    const auto [texts, is_new] = bare_texts_.try_emplace(types);
    if (is_new) {
      texts->second = Automaton::without(end, effort_);
      for (const auto& [type, pattern] : kLookalikes) {
        if ((types & type) != 0)
          texts->second = texts->second.minus(compile_pattern(pattern, effort_), effort_);
      }
    }
    const Id id = g_.choice({strings(conjunction, texts->second, Spelling::kPlain)});
    for (const Shape& shape : alternatives_.of(conjunction)) add_options(id, shape, kAnyType & ~kString);
    if (alternatives_.admits(conjunction, nullptr)) g_.add_option(id, g_.literal("None"));
    if (alternatives_.admits(conjunction, true)) g_.add_option(id, g_.literal("True"));
    if (alternatives_.admits(conjunction, false)) g_.add_option(id, g_.literal("False"));
    return id;
  }

  Grammar& g_;
  Effort& effort_;
  const Schema schema_;
  Alternatives alternatives_;
  const std::optional<Terse> terse_;
  std::map<Conjunction, Id> values_;
  std::vector<std::map<Conjunction, Id>::const_iterator> unfilled_;
  std::map<std::tuple<long double, long double, uint64_t, bool>, Id> numbers_;
  std::map<Types, Automaton> bare_texts_;

  const Id nothing_ = g_.sequence({});
  const Id space_ = terse_ ? nothing_ : g_.pattern(kSpace);
  const Id quote_ = terse_ ? terse_->quote : g_.literal("\"");
  const Id colon_ = g_.pattern(terse_ ? "^:$" : "^: ?$");
  const Id null_ = terse_ ? g_.pattern("^(null|None)$") : g_.literal("null");
  const Id comma_ = g_.sequence({g_.literal(","), space_});
  const Id open_array_ = g_.sequence({g_.literal("["), space_});
  const Id end_array_ = g_.literal("]");
  const Id open_object_ = g_.sequence({g_.literal("{"), space_});
  const Id end_object_ = g_.literal("}");
};

}  // namespace

Id json_value(Grammar& grammar, const Json& schema) { return Compiler(grammar, schema).root(kAnyType); }

Id json_object(Grammar& grammar, const Json& schema) { return Compiler(grammar, schema).root(kObject); }

Id terse_object(Grammar& grammar, const Json& schema, const Quote& quote) {
  return Compiler(grammar, schema, &quote).root(kObject);
}

Id tagged_members(Grammar& grammar, const Json& schema, const MemberTags& tags) {
  return Compiler(grammar, schema).tagged_root(tags);
}

}  // namespace aprhost::grammar

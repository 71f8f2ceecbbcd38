#include "libs/grammar/schema/scalar_rules.hpp"

#include <algorithm>
#include <map>

#include "aprhost/sdk/json.hpp"

namespace aprhost::grammar {
namespace {

// So many automata cost the matcher less than their union costs to make.
constexpr size_t kMaxSeparateTexts = 4;
constexpr uint64_t kTighteningSteps = 6'000'000;

// A string as it is, and a number as JSON writes it.
Automaton texts_of(const Shape::Values& values, Types types, Effort& effort) {
  std::vector<std::string> texts;
  for (const sdk::Json* value : values) {
    if ((type_of(*value) & types) == 0) continue;
    texts.push_back(value->is_string() ? value->get<std::string>() : number_text(*value));
  }
  return Automaton::words({texts.begin(), texts.end()}, effort);
}

Automaton listed_texts(Alternatives& alternatives, const Alternatives::Shapes& shapes, Types types,
                       Effort& effort) {
  Shape::Values values;
  for (const Shape& shape : shapes) {
    if (!shape.values) continue;
    effort.spend(shape.values->size());
    for (const sdk::Json* value : *shape.values) {
      if ((type_of(*value) & types) != 0 && alternatives.admits(shape, *value)) values.push_back(value);
    }
  }
  return values.empty() ? Automaton() : texts_of(values, types, effort);
}

// The same for shapes whose strings differ at most in length. Empty if any text will do.
std::string string_key(const Shape& shape, Effort& effort) {
  std::string key;
  for (const Shape::Pattern& pattern : shape.patterns) {
    key += sdk::concat(pattern.matches ? '+' : '-', pattern.source.size(), ':', pattern.source);
  }
  for (const Format* format : shape.formats) {
    if (!format->pattern.empty()) key += sdk::concat('/', format->name, '/');
  }
  for (const sdk::Json* value : shape.excluded_values) key += '!' + value_key(*value, effort);
  effort.spend(16 + key.size() / 4);
  return key;
}

Automaton string_texts(Grammar& grammar, const Shape& shape) {
  Effort& effort = grammar.effort();
  Automaton result = Automaton::any();
  const auto narrow = [&](const Automaton& texts, bool matches) {
    if (matches && result.is_any()) {
      result = result.both(texts, effort);
    } else if (auto narrower = effort.attempt(kTighteningSteps, [&](Effort& own) {
                 return matches ? result.both(texts, own) : result.minus(texts, own);
               })) {
      result = std::move(*narrower);
    }
  };
  for (const Shape::Pattern& pattern : shape.patterns) {
    const Patterns::Compiled& compiled = grammar.patterns()[pattern.source];
    if (pattern.matches || compiled.is_exact) narrow(compiled.texts, pattern.matches);
  }
  if (!shape.excluded_values.empty()) narrow(texts_of(shape.excluded_values, kString, effort), false);
  for (const Format* format : shape.formats) {
    if (format->pattern.empty()) continue;
    // A pattern may ask for a rare form that the format leaves out, or a form of its own.
    Automaton without_format = result;
    narrow(grammar.patterns().own(format->pattern), true);
    if (result.states().empty() && std::ranges::any_of(shape.patterns, &Shape::Pattern::matches)) {
      result = std::move(without_format);
    }
  }
  return result;
}

}  // namespace

Grammar::Id string_rule(Grammar& grammar, Alternatives& alternatives, const Alternatives::Shapes& shapes,
                        const StringForm& form) {
  Effort& effort = grammar.effort();
  const auto text = [&](Automaton texts, std::pair<uint32_t, uint32_t> length) {
    if (form.within != nullptr) texts = texts.both(*form.within, effort);
    return grammar.text(std::move(texts), form.spelling, length.first, length.second);
  };
  std::vector<Grammar::Id> options;
  if (Automaton listed = listed_texts(alternatives, shapes, kString, effort); !listed.states().empty()) {
    options.push_back(text(std::move(listed), {0, kUnbounded}));
  }

  std::map<std::string, std::vector<std::pair<Count, const Shape*>>> by_key;
  for (const Shape& shape : shapes) {
    if (shape.values || (shape.written_types() & kString) == 0) continue;
    Count length = shape.length;
    for (const Format* format : shape.formats) length.narrow({0, format->max_length});
    if (length.least <= length.most) by_key[string_key(shape, effort)].emplace_back(length, &shape);
  }
  // Lengths that touch become one range.
  std::map<std::pair<uint32_t, uint32_t>, std::map<std::string_view, const Shape*>> by_length;
  for (auto& [key, lengths] : by_key) {
    std::ranges::sort(lengths, {}, [](const auto& length) { return length.first.least; });
    for (size_t i = 0; i < lengths.size();) {
      Count joined = lengths[i].first;
      for (; i < lengths.size() && lengths[i].first.least <= joined.most; ++i) {
        joined.most = std::max(joined.most, lengths[i].first.most);
      }
      by_length[{clamped(joined.least), clamped(joined.most)}][key] = lengths[0].second;
    }
  }
  for (const auto& group : by_length) {
    const std::pair<uint32_t, uint32_t> length = group.first;
    if (group.second.size() > kMaxSeparateTexts) {
      std::vector<Automaton> all;
      for (const auto& one : group.second) all.push_back(string_texts(grammar, *one.second));
      if (auto joined = effort.attempt(kTighteningSteps,
                                       [&](Effort& own) { return Automaton::either(std::move(all), own); })) {
        options.push_back(text(std::move(*joined), length));
        continue;
      }
    }
    for (const auto& one : group.second) {
      const auto make = [&] { return text(string_texts(grammar, *one.second), length); };
      options.push_back(form.name.empty()
                            ? make()
                            : grammar.shared(sdk::concat("string ", form.name, ' ', length.first, ' ',
                                                         length.second, ' ', one.first),
                                             make));
    }
  }
  return options.size() == 1 ? options[0] : grammar.choice(std::move(options));
}

Grammar::Id number_rule(Grammar& grammar, Alternatives& alternatives, const Alternatives::Shapes& shapes) {
  Effort& effort = grammar.effort();
  std::vector<Grammar::Id> options;
  if (Automaton listed = listed_texts(alternatives, shapes, kNumber, effort); !listed.states().empty()) {
    options.push_back(grammar.text(std::move(listed)));
  }
  for (const Shape& shape : shapes) {
    const Types types = shape.written_types() & kNumber;
    if (shape.values || types == 0) continue;
    NumberRange range = shape.range;
    for (const Format* format : shape.formats) range.narrow(format->range);
    std::string key = sdk::concat("number ", types);
    for (const long double bound : {range.least, range.most}) {
      const auto rounded = static_cast<double>(bound);
      key += sdk::concat(' ', sdk::Json(rounded).dump(), '+',
                         sdk::Json(static_cast<double>(bound - rounded)).dump());
    }
    for (const Multiple& multiple : range.multiples)
      key += (multiple.holds ? " *" : " /") + sdk::Json(multiple.of).dump();
    for (const sdk::Json* value : shape.excluded_values) key += '!' + value_key(*value, effort);
    options.push_back(grammar.shared(key, [&] {
      Automaton texts = number_texts(range, types, grammar.patterns(), effort);
      if (!shape.excluded_values.empty())
        texts = texts.minus(texts_of(shape.excluded_values, kNumber, effort), effort);
      return grammar.text(std::move(texts));
    }));
  }
  return options.size() == 1 ? options[0] : grammar.choice(std::move(options));
}

}  // namespace aprhost::grammar

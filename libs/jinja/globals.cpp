// The functions that Jinja and transformers give to every template. `namespace` is the evaluator's.
#include <charconv>
#include <cstdlib>
#include <ctime>

#include "libs/jinja/access.hpp"
#include "libs/jinja/builtin.hpp"
#include "libs/jinja/printing.hpp"

namespace aprhost::jinja {
namespace {

using Self = const Value&;
using With = const Arguments&;

constexpr size_t kMaxRangeItems = 100'000;  // As in Jinja's sandbox.

Value range(Self, With a) {
  const int64_t stop = a[a.given(1) ? 1 : 0].integer();
  const int64_t step = a.integer_or(2, 1);
  if (step == 0) fault("the step of a range cannot be zero");
  Values items;
  for (int64_t i = a.given(1) ? a[0].integer() : 0; step > 0 ? i < stop : i > stop;) {
    if (items.size() == kMaxRangeItems)
      fault("a range is longer than the limit of ", kMaxRangeItems, " items");
    items.push_back(Value::of_integer(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value::of_items(std::move(items), Kind::kRange);
}

Value raise_exception(Self, With a) {
  sdk::fail(sdk::Status::kBadArgument, "the template refuses this conversation: ", str(a[0]).bytes());
}

// Local time; or SOURCE_DATE_EPOCH, which by its specification is shown in UTC.
std::tm now() {
  std::tm parts{};
  std::time_t seconds = std::time(nullptr);
  const char* variable = std::getenv("SOURCE_DATE_EPOCH");
  const std::string_view fixed = variable != nullptr ? variable : "";
  if (fixed.empty()) {
    localtime_r(&seconds, &parts);
    return parts;
  }
  const auto [end, problem] = std::from_chars(fixed.data(), fixed.data() + fixed.size(), seconds);
  if (problem != std::errc() || end != fixed.data() + fixed.size() || gmtime_r(&seconds, &parts) == nullptr) {
    sdk::fail(sdk::Status::kBadArgument, "SOURCE_DATE_EPOCH must be seconds since 1970, not '", fixed, "'");
  }
  return parts;
}

Value strftime_now(Self, With a) {
  const std::tm parts = now();
  const TextView format = a[0].text();
  Budget::spend_steps(format.size() + 16);
  Text out;
  for (size_t position = 0; position < format.size();) {
    const size_t begin = std::min(format.bytes().find('%', position), format.size());
    out.append(format.between(position, begin));
    if (begin == format.size()) break;
    position = std::min(format.bytes().find_first_not_of("-_0^#", begin + 1), format.size() - 1) + 1;
    const std::string directive(format.between(begin, position).bytes());
    // Python's datetime.now() has no time zone.
    if (directive == "%z" || directive == "%Z") continue;
    if (std::string_view("aAbBcCdDeFgGhHIjklmMnpPrRStTuUVwWxXyY%").find(directive.back()) == kNowhere) {
      not_implemented("the time format ", directive);
    }
    char text[64];
    out.append({text, std::strftime(text, sizeof text, directive.c_str(), &parts)},
               format.between(begin, position).least_trusted());
  }
  return Value::of_text(std::move(out));
}

constexpr Builtin kFunctions[] = {
    {"raise_exception", "message", raise_exception},
    {"strftime_now", "format", strftime_now},
    {"range", "start stop? step?", range},
    {"dict", "*", [](Self, With a) { return Value::of_dict(make_dict(a)); }},
    {"cycler", "*", [](Self, With) -> Value { not_implemented("the function 'cycler'"); }},
    {"joiner", "*", [](Self, With) -> Value { not_implemented("the function 'joiner'"); }},
    {"lipsum", "*", [](Self, With) -> Value { not_implemented("the function 'lipsum'"); }},
};

}  // namespace

Builtins global_functions() { return kFunctions; }

Dict make_dict(const Arguments& arguments) {
  if (arguments.values.size() > 1) fault("expected at most one argument without a name");
  Dict dict;
  for (const Value& source : arguments.values) {
    source.require_defined();
    for (const Value& pair :
         to_items(source.is(Kind::kDict) ? view_of(source.dict(), Kind::kItems) : source)) {
      const Values parts = to_items(pair);
      if (parts.size() != 2) fault("expected a key and a value, not ", parts.size(), " items");
      dict.set(parts[0], parts[1]);
    }
  }
  for (const auto& [name, value] : arguments.named.entries()) dict.set(name, value);
  return dict;
}

}  // namespace aprhost::jinja

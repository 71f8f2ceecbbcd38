#include "libs/grammar/schema/numbers.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "libs/grammar/schema/decimal.hpp"

namespace aprhost::grammar {
namespace {

using Key = Automaton::Key;
using Link = Automaton::Link;

// Enough for a 64-bit integer and for a double's precision; and for all that a double can be.
constexpr int kUsualDigits = 20;
constexpr int kAllDigits = 330;

enum Order : char32_t { kLess, kEqual, kGreater };

Order compare(size_t a, size_t b) { return a < b ? kLess : (a == b ? kEqual : kGreater); }

// Compares a number with a bound, one character at a time. A state is {part, digits read, order so far}.
class Comparison {
 public:
  Comparison(long double bound, Order refused) : negative_(bound < 0), refused_(refused) {
    std::array<char, 400> text{};
    const long double size = std::fabs(bound);
    char* const limit = text.data() + text.size();
    char* const end =
        size == std::floor(size)
            ? std::to_chars(text.data(), limit, size, std::chars_format::fixed, 0).ptr
            : std::to_chars(text.data(), limit, static_cast<double>(size), std::chars_format::fixed).ptr;
    char* const point = std::find(text.data(), end, '.');
    whole_.assign(text.data(), point);
    if (point != end) fraction_.assign(point + 1, end);
  }

  bool operator()(const Key& state, const Link& link) const {
    if (state[0] == kSettled) {
      link({'.', '9'}, state);
      return true;
    }
    if (state[0] == kSign) {
      // Against a bound of the other sign the digits do not matter.
      if (negative_ || refused_ != kLess)
        link({'-', '-'}, negative_ ? Key{kWhole, 0, kEqual} : Key{kSettled});
      if (!negative_) return (*this)({kWhole, 0, kEqual}, link);
      if (refused_ != kGreater) link({'0', '9'}, {kSettled});
      return false;
    }
    return state[0] == kWhole ? read_whole(state[1], static_cast<Order>(state[2]), link)
                              : read_fraction(state[1], link);
  }

  static Key start() { return {kSign}; }

 private:
  enum Part : char32_t { kSign, kWhole, kFraction, kSettled };

  // `order` is of the magnitudes.
  bool passes(Order order) const { return (negative_ ? kGreater - order : order) != refused_; }

  void settle(char32_t code, Order order, const Link& link) const {
    if (passes(order)) link({code, code}, {kSettled});
  }

  bool read_whole(char32_t count, Order order, const Link& link) const {
    const Order so_far = count < whole_.size() ? kLess : order;
    if (so_far == kEqual) link({'.', '.'}, {kFraction, 0});
    if (so_far != kEqual) settle('.', so_far, link);
    for (char32_t digit = '0'; digit <= '9'; ++digit) {
      if (count == whole_.size()) {
        settle(digit, kGreater, link);
      } else {
        link({digit, digit}, {kWhole, count + 1, order == kEqual ? compare(digit, whole_[count]) : order});
      }
    }
    return passes(so_far == kEqual && !fraction_.empty() ? kLess : so_far);
  }

  bool read_fraction(char32_t count, const Link& link) const {
    const bool within = count < fraction_.size();
    for (char32_t digit = '0'; digit <= '9'; ++digit) {
      const Order order = compare(digit, within ? fraction_[count] : '0');
      if (order == kEqual) link({digit, digit}, {kFraction, within ? count + 1 : count});
      if (order != kEqual) settle(digit, order, link);
    }
    return passes(within ? kLess : kEqual);
  }

  bool negative_;
  Order refused_;
  std::string whole_;
  std::string fraction_;
};

// A state is {remainder, zeros, places}. Up to `exponent` zeros at the end are held back from the remainder.
// `places` is zero before the point, and then one more than the digits after it that have counted.
Automaton multiples_of(const Decimal& step, Effort& effort) {
  const uint64_t modulus = std::stoull(step.digits());
  effort.spend(std::min(modulus, Effort::kMaxSteps) * 100);
  const auto zeros = static_cast<char32_t>(std::max<int64_t>(step.exponent(), 0));
  const auto places = static_cast<char32_t>(std::max<int64_t>(-step.exponent(), 0));
  const auto shifted = [&](uint64_t remainder, char32_t count, char32_t digit) {
    effort.spend(count);
    for (; count > 0; --count) remainder = remainder * 10 % modulus;
    return static_cast<char32_t>((remainder + digit) % modulus);
  };
  const auto expand = [&](const Key& state, const Link& link) {
    if (state[2] == 0) {
      link({'-', '-'}, state);
      link({'.', '.'}, {state[0], state[1], 1});
    }
    if (state[2] > places) link({'0', '0'}, state);
    for (char32_t digit = 0; digit <= 9 && state[2] <= places; ++digit) {
      const char32_t place = state[2] == 0 ? 0 : state[2] + 1;
      link({'0' + digit, '0' + digit},
           digit == 0 && state[1] < zeros
               ? Key{state[0], state[1] + 1, 0}
               : Key{shifted(state[0], digit == 0 ? 1 : state[1] + 1, digit), digit == 0 ? zeros : 0, place});
    }
    return state[1] == zeros && shifted(state[0], places + 1 - std::max<char32_t>(state[2], 1), 0) == 0;
  };
  return Automaton::explore({0, zeros, 0}, expand, effort);
}

// A fraction follows at most 15 digits, where rounding to a double cannot cross an integer.
std::string spellings(int digits, int places, bool exponent) {
  const std::string integer = sdk::concat("0|[1-9]\\d{0,", digits - 1, "}");
  const std::string real = sdk::concat("|(0|[1-9]\\d{0,", std::min(digits, 15) - 1, "})(\\.\\d{1,", places,
                                       "})?", exponent ? "([eE][+-]?\\d\\d?)?" : "");
  return sdk::concat("^-?(", integer, places == 0 ? "" : real, ")$");
}

}  // namespace

void NumberRange::narrow(const NumberRange& other) {
  least = std::max(least, other.least);
  most = std::min(most, other.most);
  multiples.insert(multiples.end(), other.multiples.begin(), other.multiples.end());
}

bool NumberRange::holds(long double value) const {
  return value >= least && value <= most && std::ranges::all_of(multiples, [&](const Multiple& multiple) {
           const long double count = value / multiple.of;
           const long double slack = std::floor(multiple.of) == multiple.of ? 0 : std::fabs(count) * 0x1p-51L;
           return (std::fabs(count - std::round(count)) <= slack) == multiple.holds;
         });
}

long double just_past(long double bound, int direction) {
  const long double size = std::fabs(bound);
  if (size >= 0x1p53L && size < 0x1p64L) return bound + direction;
  const double next = std::nextafter(static_cast<double>(bound), direction * HUGE_VAL);
  return std::isinf(next) ? bound * 2 : next;
}

Automaton number_texts(NumberRange range, Types types, Patterns& patterns, Effort& effort) {
  // With a step, a number has so few digits that a double holds it exactly.
  int places = types == kInteger ? 0 : kAllDigits;
  bool has_step = false;
  for (const Multiple& multiple : range.multiples) {
    if (!multiple.holds) continue;
    const auto needed = static_cast<int>(-Decimal(multiple.of).exponent());
    places = std::min(places, needed <= 0 ? 0 : needed + 1);
    has_step = true;
  }
  if (places == 0) {
    range.least = std::ceil(range.least);
    range.most = std::floor(range.most);
  }
  if (range.least > range.most) return {};
  if (types == kFraction) range.multiples.push_back({1, false});
  const bool exponent = std::isinf(range.least) && std::isinf(range.most) && range.multiples.empty();
  Automaton result;
  for (const int digits : {has_step ? std::clamp(16 - places, 1, 15) : kUsualDigits, kAllDigits}) {
    result = patterns.own(spellings(digits, has_step ? places : std::min(places, digits), exponent));
    effort.spend(result.weight());
    for (const auto& [bound, refused] : {std::pair(range.least, kLess), std::pair(range.most, kGreater)}) {
      if (std::isinf(bound)) continue;
      result =
          result.both(Automaton::explore(Comparison::start(), Comparison(bound, refused), effort), effort);
    }
    if (!result.states().empty()) break;
  }
  for (const Multiple& multiple : range.multiples) {
    std::optional<Automaton> narrower = effort.attempt(12'000'000, [&](Effort& own) {
      const Automaton steps = multiples_of(Decimal(multiple.of), own);
      return multiple.holds ? result.both(steps, own) : result.minus(steps, own);
    });
    if (narrower) result = std::move(*narrower);
  }
  return result;
}

}  // namespace aprhost::grammar

#include "libs/grammar/text/pattern_syntax.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <exception>
#include <optional>

#include "aprhost/sdk/utf8.hpp"

namespace aprhost::grammar {
namespace {

using ExpressionKind = Expression::Kind;

constexpr size_t kMaxGroupDepth = 100;

CharSet only(char32_t code) { return CharSet({{code, code}}); }

CharSet categories(std::initializer_list<std::string_view> names) {
  CharSet all;
  for (const std::string_view name : names) all = all | CharSet::category(name).value_or(CharSet());
  return all;
}

// What every validator takes for the class, or with `widest` what any of them does. A later Unicode may
// put an unassigned character into it.
CharSet shorthand(char letter, bool widest) {
  const CharSet spaces({{'\t', '\r'}, {' ', ' '}});
  if (!widest) {
    if (letter == 's') return CharSet(spaces.ranges());
    return letter == 'd' ? CharSet({{'0', '9'}}) : CharSet({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}});
  }
  static const CharSet wide[] = {
      categories({"Nd", "Cn"}), categories({"L", "M", "N", "Pc", "Cn"}),
      spaces | categories({"Z"}) | CharSet({{0x1C, 0x1F}, {0x85, 0x85}, {0xFEFF, 0xFEFF}})};
  return wide[std::string_view("dws").find(letter)];
}

class Parser {
 public:
  Parser(std::string_view source, Effort& effort) : rest_(source), effort_(effort) {}

  // Thrown at syntax that some dialect has, and this reader does not.
  struct Unreadable : std::exception {};

  PatternSyntax parse() {
    PatternSyntax syntax;
    const std::string_view source = rest_;
    const bool looks_ahead = rest_.starts_with("^(?=") || rest_.starts_with("^(?!");
    if (looks_ahead) take("^");
    while (looks_ahead && (rest_.starts_with("(?=") || rest_.starts_with("(?!"))) {
      widest_ = rest_[2] == '!';
      rest_.remove_prefix(3);
      const size_t guesses = guesses_;
      Expression part = anchored(group(1));
      // To forbid more than it says would lose texts.
      if (!widest_ || guesses == guesses_)
        (widest_ ? syntax.forbidden : syntax.required).push_back(std::move(part));
    }
    widest_ = false;
    syntax.body = choice(0);
    if (!rest_.empty()) refuse("a ')' closes nothing");
    if (looks_ahead && syntax.body.parts.size() > 1) {
      // They bind only the first alternative.
      rest_ = source;
      syntax = {.body = choice(0)};
    } else if (looks_ahead) {
      syntax.body = anchored(std::move(syntax.body));
    }
    syntax.is_exact = guesses_ == 0;
    return syntax;
  }

 private:
  template <class... Parts>
  [[noreturn]] static void refuse(const Parts&... parts) {
    sdk::fail(sdk::Status::kMalformed, parts...);
  }

  static Expression anchored(Expression expression) {
    Expression result;
    result.parts.push_back({.kind = ExpressionKind::kStart});
    result.parts.push_back(std::move(expression));
    return result;
  }

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t next() {
    if (rest_.empty()) refuse("it ends too early");
    const sdk::Character character = sdk::character_at(rest_, 0);
    rest_.remove_prefix(character.bytes);
    return character.code;
  }

  std::string_view take_until(char end) {
    const size_t size = rest_.find(end);
    if (size == std::string_view::npos) throw Unreadable();
    const std::string_view text = rest_.substr(0, size);
    rest_.remove_prefix(size + 1);
    return text;
  }

  static uint32_t number(std::string_view digits, int base) {
    uint32_t value = 0;
    const auto read = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
    if (read.ec != std::errc() || read.ptr != digits.data() + digits.size()) {
      throw Unreadable();
    }
    return value;
  }

  char32_t hex(size_t digit_count) {
    if (rest_.size() < digit_count) throw Unreadable();
    const uint32_t code = number(rest_.substr(0, digit_count), 16);
    rest_.remove_prefix(digit_count);
    return code;
  }

  Expression choice(size_t depth) {
    if (depth > kMaxGroupDepth) refuse("groups are nested deeper than ", kMaxGroupDepth, " levels");
    Expression result{.kind = ExpressionKind::kChoice};
    do {
      effort_.spend(32);
      Expression& sequence = result.parts.emplace_back();
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')')
        sequence.parts.push_back(repeated(atom(depth)));
    } while (take("|"));
    return result;
  }

  Expression group(size_t depth) {
    Expression inner = choice(depth);
    if (!take(")")) refuse("a ')' is missing");
    return inner;
  }

  bool at_count() const {
    return rest_.size() > 1 && rest_[0] == '{' && (rest_[1] == ',' || (rest_[1] >= '0' && rest_[1] <= '9'));
  }

  Expression repeated(Expression part) {
    Expression result{.kind = ExpressionKind::kRepeat, .most = Expression::kUnbounded};
    if (take("+")) {
      result.least = 1;
    } else if (take("?")) {
      result.most = 1;
    } else if (at_count()) {
      const std::string_view counts = take_until('}').substr(1);
      const size_t comma = counts.find(',');
      result.least = number(counts.substr(0, comma), 10);
      if (comma == std::string_view::npos) {
        result.most = result.least;
      } else if (comma + 1 < counts.size()) {
        result.most = number(counts.substr(comma + 1), 10);
      }
      if (result.most < result.least) refuse("the counts {", counts, "} are out of order");
    } else if (!take("*")) {
      return part;
    }
    // A lazy repeat matches the same texts, and a possessive one fewer.
    if (!take("?") && take("+")) ++guesses_;
    result.parts.push_back(std::move(part));
    return result;
  }

  Expression atom(size_t depth) {
    effort_.spend(32);
    if (take("^") || take("\\A")) return {.kind = ExpressionKind::kStart};
    if (take("$") || take("\\Z") || take("\\z")) return {.kind = ExpressionKind::kEnd};
    if (take("\\b")) return {.kind = ExpressionKind::kBoundary};
    if (take("\\B")) return {.kind = ExpressionKind::kNoBoundary};
    if (take("(?=") || take("(?!") || take("(?<=") || take("(?<!")) {
      ++guesses_;
      group(depth + 1);
      return {};
    }
    if (rest_.size() > 1 && rest_[0] == '\\' && rest_[1] >= '1' && rest_[1] <= '9') {
      ++guesses_;
      rest_.remove_prefix(std::min(rest_.find_first_not_of("0123456789", 1), rest_.size()));
      Expression any{.kind = ExpressionKind::kRepeat, .most = Expression::kUnbounded};
      any.parts.push_back({.kind = ExpressionKind::kCharacter, .characters = CharSet::all()});
      return any;
    }
    if (take("(?<") || take("(?P<")) {
      take_until('>');
      return group(depth + 1);
    }
    if (take("(?:")) return group(depth + 1);
    if (rest_.starts_with("(?")) throw Unreadable();
    if (take("(")) return group(depth + 1);
    if (rest_[0] == '*' || rest_[0] == '+' || rest_[0] == '?' || at_count()) {
      refuse("a '", rest_[0], "' has nothing to repeat");
    }
    return {.kind = ExpressionKind::kCharacter, .characters = characters()};
  }

  CharSet characters() {
    if (take(".")) {
      return (widest_ ? only('\n') : CharSet({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}})).complement();
    }
    if (take("[^")) return bracket(!widest_).complement();
    if (take("[")) return bracket(widest_);
    if (std::optional<CharSet> named = named_class(widest_)) return std::move(*named);
    return only(character());
  }

  CharSet bracket(bool widest) {
    if (rest_.starts_with(']')) throw Unreadable();
    std::vector<CharRange> ranges;
    while (!take("]")) {
      effort_.spend(8);
      if (const std::optional<CharSet> named = named_class(widest)) {
        ranges.insert(ranges.end(), named->ranges().begin(), named->ranges().end());
        continue;
      }
      const char32_t first = character();
      if (rest_.starts_with('-') && is_named_class(rest_.substr(1))) {
        ranges.push_back({first, first});
        continue;
      }
      const char32_t last = !rest_.starts_with("-]") && take("-") ? character() : first;
      if (last < first) refuse("a range of characters is out of order");
      ranges.push_back({first, last});
    }
    return CharSet(std::move(ranges));
  }

  static bool is_named_class(std::string_view text) {
    return text.size() > 1 && text[0] == '\\' && std::string_view("dDwWsSpP").find(text[1]) != text.npos;
  }

  std::optional<CharSet> named_class(bool widest) {
    if (!is_named_class(rest_)) return std::nullopt;
    const bool negated = rest_[1] < 'a';
    const auto letter = static_cast<char>(rest_[1] | 0x20);
    rest_.remove_prefix(2);
    const CharSet set = letter == 'p' ? property() : shorthand(letter, widest != negated);
    effort_.spend(4 * set.ranges().size() + (letter == 'p' ? 10'000 : 0));  // That reads a table.
    return negated ? set.complement() : set;
  }

  CharSet property() {
    if (!take("{")) throw Unreadable();
    const std::string_view name = take_until('}');
    std::optional<CharSet> set = CharSet::category(name);
    if (!set) throw Unreadable();
    return std::move(*set);
  }

  char32_t character() {
    if (!take("\\")) return next();
    const char32_t code = next();
    switch (code) {
      case 'n': return '\n';
      case 'r': return '\r';
      case 't': return '\t';
      case 'f': return '\f';
      case 'v': return '\v';
      case 'x': return hex(2);
      case 'u': return take("{") ? number(take_until('}'), 16) : code_units();
      default: break;
    }
    if (code == '0' && (rest_.empty() || rest_[0] < '0' || rest_[0] > '9')) return 0;
    if (code < 0x80 && std::isalnum(static_cast<int>(code)) != 0) {
      throw Unreadable();
    }
    return code;
  }

  char32_t code_units() {
    const char32_t high = hex(4);
    if (high < 0xD800 || high > 0xDBFF || !take("\\u")) return high;
    const char32_t low = hex(4);
    if (low < 0xDC00 || low > 0xDFFF) throw Unreadable();
    return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
  }

  std::string_view rest_;
  Effort& effort_;
  size_t guesses_ = 0;   // The parts that were read as matching more than they do.
  bool widest_ = false;  // Inside a negative lookahead, where matching more is the safe side.
};

}  // namespace

PatternSyntax parse_pattern(std::string_view source, Effort& effort) try {
  return Parser(source, effort).parse();
} catch (const Parser::Unreadable&) {
  return {.is_unreadable = true};
}

}  // namespace aprhost::grammar

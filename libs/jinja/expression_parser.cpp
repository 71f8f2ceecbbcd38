#include "libs/jinja/expression_parser.hpp"

#include <algorithm>
#include <charconv>

#include "aprhost/sdk/text.hpp"
#include "libs/jinja/arithmetic.hpp"

namespace aprhost::jinja {
namespace {

using Type = Expression::Type;

struct Operator {
  std::string_view sign;
  int precedence;
  Value (*operation)(const Value&, const Value&);
};

// In Jinja all of them group from the left, and a sign in front binds tighter than **.
constexpr Operator kOperators[] = {{"+", 0, add},      {"-", 0, subtract}, {"~", 1, concatenate},
                                   {"*", 2, multiply}, {"/", 2, divide},   {"//", 2, floor_divide},
                                   {"%", 2, modulo},   {"**", 3, power}};

}  // namespace

ExpressionParser::Level::Level(ExpressionParser& parser) : parser_(parser) {
  if (parser.depth_ == kMaxNesting) {
    syntax_error(parser.peek().line, "the template is nested deeper than the limit of ", kMaxNesting,
                 " levels");
  }
  ++parser.depth_;
}

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::next() {
  const Token& token = peek();
  ++position_;
  return token;
}

bool ExpressionParser::at(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.type == Token::Type::kName || token.type == Token::Type::kOperator) && token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!at(word)) return false;
  next();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) unexpected(sdk::concat("'", word, "'"));
}

const Token& ExpressionParser::expect(Token::Type type, std::string_view description) {
  if (peek().type != type) unexpected(description);
  return next();
}

Value ExpressionParser::expect_name() { return Value::of_text(expect(Token::Type::kName, "a name").text); }

void ExpressionParser::unexpected(std::string_view expected) const {
  const Token& token = peek();
  syntax_error(token.line, "expected ", expected, ", not ",
               token.type == Token::Type::kEnd      ? "the end"
               : token.type == Token::Type::kString ? "a string"
                                                    : sdk::concat("'", token.text, "'"));
}

Expression ExpressionParser::node(Type type, Value value) const {
  return {.type = type,
          .line = tokens_[std::clamp<size_t>(position_, 1, tokens_.size()) - 1].line,
          .value = std::move(value)};
}

Expression ExpressionParser::with(Expression parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxExpressionHeight) {
    syntax_error(parent.line, "an expression is deeper than the limit of ", kMaxExpressionHeight,
                 " operations");
  }
  parent.operands.push_back(std::move(operand));
  return parent;
}

Expression ExpressionParser::tuple(bool conditions) {
  Expression first = conditions ? expression() : logical(true);
  if (!at(",")) return first;
  Expression result = with(node(Type::kTuple), std::move(first));
  while (accept(",") && !at(")") && peek().type != Token::Type::kOutputEnd &&
         peek().type != Token::Type::kBlockEnd) {
    result = with(std::move(result), conditions ? expression() : logical(true));
  }
  return result;
}

Expression ExpressionParser::expression() {
  const Level level(*this);
  Expression result = logical(true);
  while (accept("if")) {
    Expression choice = node(Type::kCondition);
    choice = with(with(std::move(choice), logical(true)), std::move(result));
    result =
        with(std::move(choice), accept("else") ? expression() : node(Type::kConstant, Value::undefined()));
  }
  return result;
}

Expression ExpressionParser::logical(bool is_or) {
  Expression left = is_or ? logical(false) : negation();
  while (accept(is_or ? "or" : "and")) {
    Expression both = with(node(is_or ? Type::kOr : Type::kAnd), std::move(left));
    left = with(std::move(both), is_or ? logical(false) : negation());
  }
  return left;
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Level level(*this);
  Expression result = node(Type::kNot);
  return with(std::move(result), negation());
}

Expression ExpressionParser::comparison() {
  const auto at_sign = [&] {
    return at("==") || at("!=") || at("<") || at("<=") || at(">") || at(">=") || at("in") ||
           (at("not") && at("in", 1));
  };
  Expression first = arithmetic(0);
  if (!at_sign()) return first;
  Expression chain = with(node(Type::kComparison), std::move(first));
  while (at_sign()) {
    const bool negated = accept("not");
    const std::string& sign = next().text;
    Expression link = node(Type::kTest, Value::of_text(negated ? "not in" : sign));
    chain = with(std::move(chain), with(std::move(link), arithmetic(0)));
  }
  return chain;
}

Expression ExpressionParser::arithmetic(int precedence) {
  Expression left = suffixed(unary());
  while (true) {
    const Operator* found = std::find_if(std::begin(kOperators), std::end(kOperators),
                                         [&](const Operator& each) { return at(each.sign); });
    if (found == std::end(kOperators) || found->precedence < precedence) return left;
    next();
    Expression both = with(node(Type::kArithmetic), std::move(left));
    both.operation = found->operation;
    left = with(std::move(both), arithmetic(found->precedence + 1));
  }
}

Expression ExpressionParser::unary() {
  if (!at("-") && !at("+")) return postfix(primary());
  const Level level(*this);
  Expression result = node(next().text == "-" ? Type::kNegative : Type::kPositive);
  return with(std::move(result), unary());
}

Expression ExpressionParser::suffixed(Expression subject) {
  while (true) {
    if (accept("|")) {
      subject = filter(std::move(subject));
    } else if (accept("is")) {
      subject = test(std::move(subject));
    } else if (at("(")) {
      subject = arguments(with(node(Type::kCall), std::move(subject)));
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::primary() {
  switch (peek().type) {
    case Token::Type::kName: {
      const std::string& name = next().text;
      if (name == "true" || name == "True") return node(Type::kConstant, Value::of_boolean(true));
      if (name == "false" || name == "False") return node(Type::kConstant, Value::of_boolean(false));
      if (name == "none" || name == "None") return node(Type::kConstant);
      ++mentions_[name];
      return node(Type::kVariable, Value::of_text(name));
    }
    case Token::Type::kString: {
      Text text;
      while (peek().type == Token::Type::kString) text.append(next().text);
      return node(Type::kConstant, Value::of_text(std::move(text)));
    }
    case Token::Type::kInteger:
    case Token::Type::kFloat: return number();
    default: return bracketed();
  }
}

Expression ExpressionParser::number() {
  const Token& token = next();
  std::string text = sdk::lower_case(token.text);
  std::erase(text, '_');
  const int base = text.starts_with("0x") ? 16 : text.starts_with("0o") ? 8 : text.starts_with("0b") ? 2 : 10;
  const char* end = text.data() + text.size();
  uint64_t integer = 0;
  double real = 0;
  const bool whole = token.type == Token::Type::kInteger;
  const auto [stop, problem] = whole ? std::from_chars(text.data() + (base == 10 ? 0 : 2), end, integer, base)
                                     : std::from_chars(text.data(), end, real);
  if (problem == std::errc::result_out_of_range) {
    syntax_error(token.line, "a number beyond 64 bits, as ", token.text, " is, is not implemented");
  }
  if (problem != std::errc() || stop != end || (base == 10 && text[0] == '0' && integer != 0)) {
    syntax_error(token.line, "'", token.text, "' is not a number");
  }
  return node(Type::kConstant, whole ? Value::of_unsigned(integer) : Value::of_float(real));
}

Expression ExpressionParser::bracketed() {
  if (accept("(")) {
    Expression inner = at(")") ? node(Type::kTuple) : tuple();
    expect(")");
    return inner;
  }
  if (!at("[") && !at("{")) unexpected("an expression");
  const bool is_dict = next().text == "{";
  const std::string_view closing = is_dict ? "}" : "]";
  Expression result = node(is_dict ? Type::kDict : Type::kList);
  while (!accept(closing)) {
    result = with(std::move(result), expression());
    if (is_dict) {
      expect(":");
      result = with(std::move(result), expression());
    }
    if (!at(closing)) expect(",");
  }
  return result;
}

Expression ExpressionParser::postfix(Expression subject) {
  while (true) {
    if (accept("[")) {
      subject = subscript(std::move(subject));
    } else if (at("(")) {
      subject = arguments(with(node(Type::kCall), std::move(subject)));
    } else if (!accept(".")) {
      return subject;
    } else if (peek().type == Token::Type::kInteger) {
      subject = with(with(node(Type::kItem), std::move(subject)), number());
    } else {
      subject = with(node(Type::kAttribute, expect_name()), std::move(subject));
    }
  }
}

Expression ExpressionParser::subscript(Expression owner) {
  Expression result = with(node(Type::kItem), std::move(owner));
  result = with(std::move(result), at(":") ? node(Type::kConstant) : tuple());
  if (at(":")) {
    result.type = Type::kSlice;
    for (int part = 0; part < 2; ++part) {
      const bool given = accept(":") && !at(":") && !at("]");
      result = with(std::move(result), given ? expression() : node(Type::kConstant));
    }
  }
  expect("]");
  return result;
}

Expression ExpressionParser::arguments(Expression call) {
  expect("(");
  bool positional = true;
  while (!accept(")")) {
    const bool named = peek().type == Token::Type::kName && at("=", 1);
    if (named || at("*") || at("**")) {
      Expression argument = node(named ? Type::kNamed : Type::kSpread, Value::of_text(next().text));
      if (named) next();
      call = with(std::move(call), with(std::move(argument), expression()));
      positional = false;
    } else {
      if (!positional) unexpected("an argument with a name");
      call = with(std::move(call), expression());
    }
    if (!at(")")) expect(",");
  }
  return call;
}

Expression ExpressionParser::filter(Expression subject) {
  Expression result = with(node(Type::kFilter, expect_name()), std::move(subject));
  if (at("(")) return arguments(std::move(result));
  return result;
}

Expression ExpressionParser::filters(Expression subject) {
  while (accept("|")) subject = filter(std::move(subject));
  return subject;
}

Expression ExpressionParser::test(Expression subject) {
  const bool negated = accept("not");
  Expression result = with(node(Type::kTest, expect_name()), std::move(subject));
  const bool at_operand = peek().type >= Token::Type::kName && peek().type <= Token::Type::kFloat;
  if (at("(")) {
    result = arguments(std::move(result));
  } else if ((at_operand || at("[") || at("{")) && !at("else") && !at("or") && !at("and")) {
    if (at("is")) unexpected("one test at a time");
    result = with(std::move(result), postfix(primary()));
  }
  if (negated) return with(node(Type::kNot), std::move(result));
  return result;
}

}  // namespace aprhost::jinja

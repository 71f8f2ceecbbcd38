// A cursor over tokens, and Jinja's grammar of expressions. The parser of statements builds on it.
#pragma once

#include <map>

#include "libs/jinja/lexer.hpp"
#include "libs/jinja/syntax.hpp"

namespace aprhost::jinja {

constexpr uint32_t kMaxNesting = 100;           // Brackets, prefix operators and blocks within each other.
constexpr uint32_t kMaxExpressionHeight = 500;  // A chain such as a + b + c adds one for each link.

class ExpressionParser {
 protected:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  // One level of the parser's recursion.
  class Level {
   public:
    explicit Level(ExpressionParser& parser);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --parser_.depth_; }

   private:
    ExpressionParser& parser_;
  };

  const Token& peek(size_t ahead = 0) const;
  const Token& next();
  // `word` is a name or an operator.
  bool at(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const Token& expect(Token::Type type, std::string_view description);
  Value expect_name();
  [[noreturn]] void unexpected(std::string_view expected) const;

  Expression node(Expression::Type type, Value value = {}) const;
  // `parent` with one more operand.
  static Expression with(Expression parent, Expression operand);

  Expression expression();
  // An expression, or several with commas between them. Without `conditions`, an `if` ends it.
  Expression tuple(bool conditions = true);
  // Any number of `| filter`.
  Expression filters(Expression subject);
  Expression filter(Expression subject);

  std::map<std::string, size_t, std::less<>> mentions_;  // How often each variable has been read so far.

 private:
  Expression logical(bool is_or);
  Expression negation();
  Expression comparison();
  Expression arithmetic(int precedence);
  Expression unary();
  Expression suffixed(Expression subject);
  Expression primary();
  Expression number();
  Expression bracketed();
  Expression postfix(Expression subject);
  Expression subscript(Expression owner);
  Expression arguments(Expression call);
  Expression test(Expression subject);

  std::vector<Token> tokens_;
  size_t position_ = 0;
  uint32_t depth_ = 0;
};

}  // namespace aprhost::jinja

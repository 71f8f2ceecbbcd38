#include "libs/jinja/shadowing.hpp"

#include <iterator>

namespace aprhost::jinja {
namespace {

using StatementType = Statement::Type;

// The names that one scope uses, not counting the scopes within it.
class Names {
 public:
  explicit Names(const Names* outer) : outer_(outer) {}

  void use(const Expression& expression) {
    if (expression.type == Expression::Type::kVariable) used_.insert(expression.value.bytes());
    for (const Expression& operand : expression.operands) use(operand);
  }

  void rewrite(Block& body) {
    collect(body, false);
    descend(body);
    body.insert(body.begin(), std::make_move_iterator(hiding_.begin()),
                std::make_move_iterator(hiding_.end()));
  }

 private:
  bool knows(std::string_view name) const {
    return used_.contains(name) || (outer_ != nullptr && outer_->knows(name));
  }

  void store(const Value& name, bool conditional) {
    if (!conditional && !knows(name.bytes())) {
      hiding_.push_back({.type = StatementType::kSet,
                         .expressions = {{.type = Expression::Type::kVariable, .value = name},
                                         {.value = Value::undefined(name)}}});
    }
    used_.insert(name.bytes());
  }

  void assign(const Expression& target, bool conditional) {
    if (target.type == Expression::Type::kVariable) return store(target.value, conditional);
    if (target.type != Expression::Type::kTuple) return use(target);
    for (const Expression& part : target.operands) assign(part, conditional);
  }

  void collect(const Block& block, bool conditional) {
    for (const Statement& statement : block) {
      const std::vector<Expression>& expressions = statement.expressions;
      for (size_t i = 0; i < expressions.size(); ++i) {
        if (is_outside(statement, i)) use(expressions[i]);
      }
      if (statement.type == StatementType::kSet) assign(expressions[0], conditional);
      if (statement.type == StatementType::kMacro) store(statement.name, conditional);
      if (statement.type != StatementType::kIf) continue;
      for (const Block& branch : statement.blocks) collect(branch, true);
    }
  }

  void descend(Block& block) const {
    for (Statement& statement : block) {
      for (Block& body : statement.blocks) {
        if (statement.type == StatementType::kIf) {
          descend(body);
          continue;
        }
        Names inner(this);
        for (const Expression& expression : statement.expressions) {
          inner.use(expression);
          if (expression.type == Expression::Type::kNamed) inner.used_.insert(expression.value.bytes());
        }
        if (statement.takes_caller) inner.used_.insert("caller");
        if (statement.takes_varargs) inner.used_.insert("varargs");
        if (statement.takes_kwargs) inner.used_.insert("kwargs");
        inner.rewrite(body);
      }
    }
  }

  // Whether the expression is read in the scope that the statement stands in.
  static bool is_outside(const Statement& statement, size_t index) {
    switch (statement.type) {
      case StatementType::kFor:
      case StatementType::kSet: return index == 1;
      case StatementType::kWith: return index % 2 == 1;
      case StatementType::kCall: return index + 1 == statement.expressions.size();
      default: return statement.type != StatementType::kMacro;
    }
  }

  const Names* outer_;
  std::set<std::string_view> used_;
  Block hiding_;
};

}  // namespace

void hide_shadowed_variables(Block& body) { Names(nullptr).rewrite(body); }

}  // namespace aprhost::jinja

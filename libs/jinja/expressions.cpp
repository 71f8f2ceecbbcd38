#include "libs/jinja/access.hpp"
#include "libs/jinja/arithmetic.hpp"
#include "libs/jinja/comparison.hpp"
#include "libs/jinja/evaluator.hpp"
#include "libs/jinja/loop.hpp"

namespace aprhost::jinja {
namespace {

using Type = Expression::Type;

bool holds(std::string_view sign, const Value& left, const Value& right) {
  if (sign == "==" || sign == "!=") return equal(left, right) == (sign == "==");
  if (sign == "in" || sign == "not in") return contains(right, left) == (sign == "in");
  return apply_test(sign, left, {{right}}).truthy();
}

void add_named(Arguments& arguments, const Value& name, const Value& value) {
  const std::string_view text = name.bytes();
  if (arguments.named.find(name) != nullptr) fault("the argument '", text, "' is given twice");
  arguments.named.set(name, value);
}

void add_argument(Arguments& arguments, const Expression& written, const Value& value) {
  if (written.type == Type::kNamed) return add_named(arguments, written.value, value);
  if (written.type != Type::kSpread) return arguments.values.push_back(value);
  if (written.value.bytes() == "*") {
    for (Value& item : to_items(value)) arguments.values.push_back(std::move(item));
  } else {
    for (const auto& [name, item] : value.dict().entries()) add_named(arguments, name, item);
  }
}

}  // namespace

Evaluator::~Evaluator() {
  for (const std::shared_ptr<Dict>& entries : namespaces_) *entries = Dict();
}

Value Evaluator::evaluate(const Expression& expression, const Scope& scope) {
  const Budget::Level level;
  switch (expression.type) {
    case Type::kConstant: return expression.value;
    case Type::kCaptured: return captured_;
    case Type::kVariable: return variable(expression, scope);
    case Type::kList:
    case Type::kTuple:
    case Type::kDict: return collection(expression, scope);
    case Type::kAttribute:
    case Type::kNot:
    case Type::kNegative:
    case Type::kPositive: return unary(expression, scope);
    case Type::kItem:
    case Type::kArithmetic: return binary(expression, scope);
    case Type::kSlice: return slice(expression, scope);
    case Type::kCall:
    case Type::kFilter:
    case Type::kTest: return call(expression, scope);
    case Type::kAnd:
    case Type::kOr:
    case Type::kCondition: return logical(expression, scope);
    case Type::kComparison: return comparison(expression, scope);
    case Type::kNamed:
    case Type::kSpread: break;
  }
  return evaluate(expression.operands[0], scope);
}

Value Evaluator::variable(const Expression& expression, const Scope& scope) {
  const Value& name = expression.value;
  if (const Value* local = scope.find(name)) return *local;
  if (const Value* given = variables_.find(name)) return *given;
  if (name.bytes() == "namespace") {
    return Value::of_function([this](const Arguments& given) { return make_namespace(given); });
  }
  if (const Builtin* function = find_builtin(global_functions(), name.bytes())) {
    return Value::of_function([function](Arguments given) { return function->call({}, std::move(given)); });
  }
  return Value::undefined(name);
}

Value Evaluator::make_namespace(const Arguments& arguments) {
  namespaces_.push_back(std::make_shared<Dict>(make_dict(arguments)));
  for (const auto& [name, value] : namespaces_.back()->entries()) {
    if (name.is(Kind::kString) && name.bytes().starts_with('_')) {
      fault("a namespace cannot hold '", name.bytes(), "', which starts with an underscore");
    }
  }
  return Value::of_namespace(namespaces_.back());
}

Value Evaluator::collection(const Expression& expression, const Scope& scope) {
  Values items;
  items.reserve(expression.operands.size());
  for (const Expression& operand : expression.operands) items.push_back(evaluate(operand, scope));
  line_ = expression.line;
  if (expression.type != Type::kDict) {
    return Value::of_items(std::move(items), expression.type == Type::kList ? Kind::kList : Kind::kTuple);
  }
  Dict dict;
  for (size_t i = 0; i < items.size(); i += 2) dict.set(items[i], items[i + 1]);
  return Value::of_dict(std::move(dict));
}

Value Evaluator::unary(const Expression& expression, const Scope& scope) {
  const Value operand = evaluate(expression.operands[0], scope);
  line_ = expression.line;
  switch (expression.type) {
    case Type::kAttribute: return get_attribute(operand, expression.value);
    case Type::kNot: return Value::of_boolean(!operand.truthy());
    case Type::kNegative: return negate(operand);
    default:
      return operand.is_integral() ? Value::of_integer(operand.integer()) : Value::of_float(operand.number());
  }
}

Value Evaluator::binary(const Expression& expression, const Scope& scope) {
  const Value left = evaluate(expression.operands[0], scope);
  const Value right = evaluate(expression.operands[1], scope);
  line_ = expression.line;
  return expression.type == Type::kItem ? get_item(left, right) : expression.operation(left, right);
}

Value Evaluator::slice(const Expression& expression, const Scope& scope) {
  Value parts[4];
  for (size_t i = 0; i < 4; ++i) parts[i] = evaluate(expression.operands[i], scope);
  line_ = expression.line;
  return get_slice(parts[0], parts[1], parts[2], parts[3]);
}

Value Evaluator::logical(const Expression& expression, const Scope& scope) {
  Value first = evaluate(expression.operands[0], scope);
  if (expression.type == Type::kCondition)
    return evaluate(expression.operands[first.truthy() ? 1 : 2], scope);
  if (first.truthy() == (expression.type == Type::kOr)) return first;
  return evaluate(expression.operands[1], scope);
}

Value Evaluator::comparison(const Expression& expression, const Scope& scope) {
  Value left = evaluate(expression.operands[0], scope);
  for (size_t i = 1; i < expression.operands.size(); ++i) {
    const Expression& link = expression.operands[i];
    Value right = evaluate(link.operands[0], scope);
    line_ = link.line;
    if (!holds(link.value.bytes(), left, right)) return Value::of_boolean(false);
    left = std::move(right);
  }
  return Value::of_boolean(true);
}

Arguments Evaluator::arguments(const Expression& call, const Scope& scope) {
  Arguments given;
  for (size_t i = 1; i < call.operands.size(); ++i) {
    add_argument(given, call.operands[i], evaluate(call.operands[i], scope));
  }
  return given;
}

Value Evaluator::call(const Expression& expression, const Scope& scope, const Value* caller) {
  const Value subject = evaluate(expression.operands[0], scope);
  Arguments given = arguments(expression, scope);
  line_ = expression.line;
  if (caller != nullptr) add_named(given, Value::of_text("caller"), *caller);
  if (expression.type != Type::kCall) {
    const auto apply = expression.type == Type::kFilter ? apply_filter : apply_test;
    return apply(expression.value.bytes(), subject, std::move(given));
  }
  if (subject.is(Kind::kLoop)) return subject.loop().call(std::move(given));
  return subject.function()(std::move(given));
}

}  // namespace aprhost::jinja

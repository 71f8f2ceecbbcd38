#include <algorithm>

#include "libs/jinja/access.hpp"
#include "libs/jinja/evaluator.hpp"
#include "libs/jinja/loop.hpp"
#include "libs/jinja/printing.hpp"

namespace aprhost::jinja {
namespace {

using StatementType = Statement::Type;

// Closes the loop, also when an error passes: its closures refer to the stack.
struct OpenLoop {
  std::shared_ptr<Loop> loop;
  ~OpenLoop() { loop->close(); }
};

}  // namespace

Text Evaluator::run(const Block& body) {
  Scope scope(nullptr);
  execute(body, scope, output_);
  return std::move(output_);
}

void Evaluator::write(TextView text, Text& out) const {
  if (watcher_ && &out == &output_) watcher_(out.view().bytes(), text.bytes());
  out.append(text);
}

Evaluator::Flow Evaluator::execute(const Block& block, Scope& scope, Text& out) {
  for (const Statement& statement : block) {
    line_ = statement.line;
    const Budget::Level level;
    Flow flow = Flow::kNext;
    switch (statement.type) {
      case StatementType::kOutput: flow = output(statement, scope, out); break;
      case StatementType::kIf: flow = branch(statement, scope, out); break;
      case StatementType::kFor: flow = for_each(statement, scope, out); break;
      case StatementType::kSet:
      case StatementType::kFilter: flow = set_or_filter(statement, scope, out); break;
      case StatementType::kWith: flow = with(statement, scope, out); break;
      case StatementType::kMacro:
      case StatementType::kCall: flow = define_or_call(statement, scope, out); break;
      case StatementType::kBreak: return Flow::kBreak;
      case StatementType::kContinue: return Flow::kContinue;
    }
    if (flow != Flow::kNext) return flow;
  }
  return Flow::kNext;
}

Evaluator::Flow Evaluator::output(const Statement& statement, Scope& scope, Text& out) {
  write(str(evaluate(statement.expressions[0], scope)).text(), out);
  return Flow::kNext;
}

Evaluator::Flow Evaluator::branch(const Statement& statement, Scope& scope, Text& out) {
  size_t taken = 0;
  while (taken < statement.expressions.size() && !evaluate(statement.expressions[taken], scope).truthy())
    ++taken;
  return taken < statement.blocks.size() ? execute(statement.blocks[taken], scope, out) : Flow::kNext;
}

Evaluator::Flow Evaluator::set_or_filter(const Statement& statement, Scope& scope, Text& out) {
  Scope inner(&scope);
  if (!statement.blocks.empty()) {
    Text text;
    if (const Flow flow = execute(statement.blocks[0], inner, text); flow != Flow::kNext) return flow;
    captured_ = Value::of_text(std::move(text));
  }
  const Value value = evaluate(statement.expressions.back(), inner);
  line_ = statement.line;
  if (statement.type == StatementType::kSet) {
    assign(statement.expressions[0], value, scope);
  } else {
    write(value.text(), out);
  }
  return Flow::kNext;
}

Evaluator::Flow Evaluator::with(const Statement& statement, Scope& scope, Text& out) {
  Scope inner(&scope);
  for (size_t i = 0; i < statement.expressions.size(); i += 2) {
    assign(statement.expressions[i], evaluate(statement.expressions[i + 1], scope), inner);
  }
  return execute(statement.blocks[0], inner, out);
}

void Evaluator::assign(const Expression& target, const Value& value, Scope& scope) {
  if (target.type == Expression::Type::kVariable) return scope.set(target.value.bytes(), value);
  if (target.type == Expression::Type::kAttribute) {
    if (target.value.bytes().starts_with('_')) {
      fault("a namespace cannot hold '", target.value.bytes(), "', which starts with an underscore");
    }
    return evaluate(target.operands[0], scope).attributes().set(target.value, value);
  }
  const Values parts = to_items(value);
  if (parts.size() != target.operands.size()) {
    fault("cannot unpack ", parts.size(), " values into ", target.operands.size());
  }
  for (size_t i = 0; i < parts.size(); ++i) assign(target.operands[i], parts[i], scope);
}

Evaluator::Flow Evaluator::for_each(const Statement& statement, Scope& scope, Text& out) {
  return repeat(statement, evaluate(statement.expressions[1], scope), 0, scope, out);
}

Stream Evaluator::selected_items(const Statement& statement, const Value& items, const Scope& scope) {
  if (statement.expressions.size() == 2) return iterate(items);
  return [this, &statement, &scope, next = iterate(items)]() -> std::optional<Value> {
    while (std::optional<Value> item = next()) {
      Scope inner(&scope);
      assign(statement.expressions[0], *item, inner);
      if (evaluate(statement.expressions[2], inner).truthy()) return item;
    }
    return std::nullopt;
  };
}

Evaluator::Flow Evaluator::repeat(const Statement& statement, const Value& items, int64_t depth,
                                  const Scope& scope, Text& out) {
  Function recurse;
  if (statement.recursive) {
    recurse = [this, &statement, &scope, depth](const Arguments& given) {
      if (given.values.size() != 1 || !given.named.entries().empty()) fault("'loop' takes one argument");
      Text text;
      repeat(statement, given[0], depth + 1, scope, text);
      return Value::of_text(std::move(text));
    };
  }
  line_ = statement.line;
  const OpenLoop open{
      std::make_shared<Loop>(selected_items(statement, items, scope), std::move(recurse), depth)};
  const Value loop = Value::of_loop(open.loop);
  bool finished_a_pass = false;  // In Jinja, one that ends in break or continue does not count.
  for (Flow flow = Flow::kNext; flow != Flow::kBreak && open.loop->advance(); line_ = statement.line) {
    Budget::spend_steps();  // For the scope, which takes longer to make than the item.
    Scope pass(&scope);
    pass.set("loop", loop);
    assign(statement.expressions[0], open.loop->current(), pass);
    flow = execute(statement.blocks[0], pass, out);
    finished_a_pass = finished_a_pass || flow == Flow::kNext;
  }
  if (finished_a_pass || statement.blocks.size() == 1) return Flow::kNext;
  Scope otherwise(&scope);
  return execute(statement.blocks[1], otherwise, out);
}

Evaluator::Flow Evaluator::define_or_call(const Statement& statement, Scope& scope, Text& out) {
  const Value macro = Value::of_function([this, &statement, handle = scope.handle()](const Arguments& given) {
    if (handle.expired()) not_implemented("calling the macro '", statement.name.bytes(), "' after its scope");
    Scope inner(*handle.lock());
    const uint32_t line = line_;
    bind_parameters(statement, given, inner);
    Text text;
    execute(statement.blocks[0], inner, text);
    line_ = line;
    return Value::of_text(std::move(text));
  });
  if (statement.type == StatementType::kMacro) {
    scope.set(statement.name.bytes(), macro);
  } else {
    write(call(statement.expressions.back(), scope, &macro).text(), out);
  }
  return Flow::kNext;
}

void Evaluator::bind_parameters(const Statement& macro, const Arguments& arguments, Scope& scope) {
  const std::span parameters(macro.expressions.data(),
                             macro.expressions.size() - (macro.type == StatementType::kCall));
  Budget::spend_steps(parameters.size());
  const auto given = [&](size_t i) {
    return i < arguments.values.size() ? &arguments.values[i] : arguments.named.find(parameters[i].value);
  };
  Dict extra;
  if (macro.takes_caller) scope.set("caller", Value::undefined(Value::of_text("caller")));
  const auto open = parameters.subspan(std::min(arguments.values.size(), parameters.size()));
  for (const Dict::Entry& entry : arguments.named.entries()) {
    const std::string_view name = entry.first.bytes();
    Budget::spend_steps(open.size());
    if (std::any_of(open.begin(), open.end(), [&](const Expression& p) { return p.value.bytes() == name; }))
      continue;
    if (name == "caller" && macro.takes_caller) {
      scope.set("caller", entry.second);
    } else if (macro.takes_kwargs) {
      extra.set(entry.first, entry.second);
    } else {
      fault("the macro '", macro.name.bytes(), "' takes no argument '", name, "'");
    }
  }
  if (macro.takes_kwargs) scope.set("kwargs", Value::of_dict(std::move(extra)));
  const auto surplus = arguments.values.begin() + (parameters.size() - open.size());
  if (macro.takes_varargs) {
    scope.set("varargs", Value::of_items({surplus, arguments.values.end()}, Kind::kTuple));
  } else if (surplus != arguments.values.end()) {
    fault("the macro '", macro.name.bytes(), "' takes at most ", parameters.size(), " arguments");
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    scope.set(parameters[i].value.bytes(),
              given(i) != nullptr ? *given(i) : Value::undefined(parameters[i].value));
  }
  // A default can use the other parameters.
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (given(i) != nullptr || parameters[i].type != Expression::Type::kNamed) continue;
    scope.set(parameters[i].value.bytes(), evaluate(parameters[i], scope));
  }
}

}  // namespace aprhost::jinja

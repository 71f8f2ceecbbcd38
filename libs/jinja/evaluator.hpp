// Walks the tree of a template: expressions in expressions.cpp, statements in statements.cpp.
#pragma once

#include "libs/jinja/builtin.hpp"
#include "libs/jinja/scope.hpp"
#include "libs/jinja/syntax.hpp"
#include "libs/jinja/template.hpp"

namespace aprhost::jinja {

// Serves one rendering. The functions that recurse are kept small, for the sake of the stack.
class Evaluator {
 public:
  Evaluator(const Dict& variables, const OutputWatcher& watcher) : variables_(variables), watcher_(watcher) {}
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;
  ~Evaluator();

  Text run(const Block& body);
  // Where the work is, or where it failed.
  uint32_t line() const { return line_; }

 private:
  enum class Flow { kNext, kBreak, kContinue };

  Value evaluate(const Expression& expression, const Scope& scope);
  Value variable(const Expression& expression, const Scope& scope);
  Value collection(const Expression& expression, const Scope& scope);
  Value unary(const Expression& expression, const Scope& scope);
  Value binary(const Expression& expression, const Scope& scope);
  Value slice(const Expression& expression, const Scope& scope);
  Value logical(const Expression& expression, const Scope& scope);
  Value comparison(const Expression& expression, const Scope& scope);
  Value call(const Expression& expression, const Scope& scope, const Value* caller = nullptr);
  Arguments arguments(const Expression& call, const Scope& scope);
  Value make_namespace(const Arguments& arguments);

  void write(TextView text, Text& out) const;
  Flow execute(const Block& block, Scope& scope, Text& out);
  Flow output(const Statement& statement, Scope& scope, Text& out);
  Flow branch(const Statement& statement, Scope& scope, Text& out);
  Flow set_or_filter(const Statement& statement, Scope& scope, Text& out);
  Flow with(const Statement& statement, Scope& scope, Text& out);
  Flow define_or_call(const Statement& statement, Scope& scope, Text& out);
  Flow for_each(const Statement& statement, Scope& scope, Text& out);
  Flow repeat(const Statement& statement, const Value& items, int64_t depth, const Scope& scope, Text& out);
  Stream selected_items(const Statement& statement, const Value& items, const Scope& scope);
  void assign(const Expression& target, const Value& value, Scope& scope);
  void bind_parameters(const Statement& macro, const Arguments& arguments, Scope& scope);

  const Dict& variables_;
  const OutputWatcher& watcher_;
  Text output_;  // Macros and set blocks write elsewhere.
  uint32_t line_ = 1;
  Value captured_;
  // A namespace can hold itself, or the head of a chain of any length. Emptying them all frees both.
  std::vector<std::shared_ptr<Dict>> namespaces_;
};

}  // namespace aprhost::jinja

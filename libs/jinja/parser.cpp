#include "libs/jinja/parser.hpp"

#include <algorithm>

#include "libs/jinja/expression_parser.hpp"
#include "libs/jinja/shadowing.hpp"

namespace aprhost::jinja {
namespace {

using StatementType = Statement::Type;

class Parser : ExpressionParser {
 public:
  explicit Parser(std::string_view source) : ExpressionParser(tokenize(source)) {}

  Program run() && {
    Program program{.body = statements({})};
    hide_shadowed_variables(program.body);
    for (const auto& mention : mentions_) program.variables.insert(mention.first);
    return program;
  }

 private:
  using Endings = std::initializer_list<std::string_view>;

  // Stops in front of the name of a tag in `endings`.
  Block statements(Endings endings) {
    const Level level(*this);
    Block block;
    while (peek().type != Token::Type::kEnd) {
      const Token& token = next();
      const bool is_tag = token.type == Token::Type::kBlockBegin;
      if (is_tag && std::any_of(endings.begin(), endings.end(), [&](auto name) { return at(name); }))
        return block;
      Statement& statement = block.emplace_back();
      statement.line = token.line;
      if (is_tag) {
        tag(statement);
        expect(Token::Type::kBlockEnd, "'%}'");
      } else if (token.type == Token::Type::kData) {
        statement.expressions.push_back(node(Expression::Type::kConstant, Value::of_text(token.text)));
      } else {
        statement.expressions.push_back(tuple());
        expect(Token::Type::kOutputEnd, "'}}'");
      }
    }
    if (endings.size() > 0) unexpected(sdk::concat("'", *(endings.end() - 1), "'"));
    return block;
  }

  // From the end of the opening tag to the name of the closing one, which is returned.
  std::string_view add_block(Statement& statement, Endings endings) {
    accept(":");
    expect(Token::Type::kBlockEnd, "'%}'");
    statement.blocks.push_back(statements(endings));
    return next().text;
  }

  void tag(Statement& statement) {
    const std::string& name = expect(Token::Type::kName, "the name of a tag").text;
    if (name == "if") return if_tag(statement);
    if (name == "for") return for_tag(statement);
    if (name == "set") return set_tag(statement);
    if (name == "macro") return macro_tag(statement);
    if (name == "call") return call_tag(statement);
    if (name == "filter") return filter_tag(statement);
    if (name == "with") return with_tag(statement, "endwith");
    // For training, transformers notes what lies in this block. It renders as any scope does.
    if (name == "generation") return with_tag(statement, "endgeneration");
    if (name == "print") return statement.expressions.push_back(expression());
    if (name == "break" || name == "continue") {
      if (!in_loop_) syntax_error(statement.line, "'", name, "' is outside a loop");
      statement.type = name == "break" ? StatementType::kBreak : StatementType::kContinue;
      return;
    }
    const bool stray = name.starts_with("end") || name == "else" || name == "elif";
    syntax_error(statement.line, "the tag '", name,
                 stray ? "' is not expected here" : "' is not implemented");
  }

  void if_tag(Statement& statement) {
    statement.type = StatementType::kIf;
    std::string_view ending = "elif";
    while (ending == "elif") {
      statement.expressions.push_back(tuple(false));
      ending = add_block(statement, {"elif", "else", "endif"});
    }
    if (ending == "else") add_block(statement, {"endif"});
  }

  void for_tag(Statement& statement) {
    statement.type = StatementType::kFor;
    statement.expressions.push_back(targets(false));
    expect("in");
    statement.expressions.push_back(tuple(false));
    if (accept("if")) statement.expressions.push_back(expression());
    statement.recursive = accept("recursive");
    const bool outer = std::exchange(in_loop_, true);
    const std::string_view ending = add_block(statement, {"else", "endfor"});
    in_loop_ = outer && !statement.recursive;
    if (ending == "else") add_block(statement, {"endfor"});
    in_loop_ = outer;
  }

  void set_tag(Statement& statement) {
    statement.type = StatementType::kSet;
    statement.expressions.push_back(targets(true));
    const bool has_value = accept("=");
    statement.expressions.push_back(has_value ? tuple() : filters(node(Expression::Type::kCaptured)));
    if (!has_value) add_block(statement, {"endset"});
  }

  void filter_tag(Statement& statement) {
    statement.type = StatementType::kFilter;
    statement.expressions.push_back(filters(filter(node(Expression::Type::kCaptured))));
    add_block(statement, {"endfilter"});
  }

  void with_tag(Statement& statement, std::string_view ending) {
    statement.type = StatementType::kWith;
    while (ending == "endwith" && peek().type != Token::Type::kBlockEnd) {
      if (!statement.expressions.empty()) expect(",");
      statement.expressions.push_back(targets(false));
      expect("=");
      statement.expressions.push_back(expression());
    }
    add_block(statement, {ending});
  }

  void macro_tag(Statement& statement) {
    statement.type = StatementType::kMacro;
    statement.name = expect_name();
    parameters(statement);
    macro_body(statement, "endmacro");
  }

  void call_tag(Statement& statement) {
    statement.type = StatementType::kCall;
    statement.name = Value::of_text("caller");
    if (at("(")) parameters(statement);
    statement.expressions.push_back(expression());
    if (statement.expressions.back().type != Expression::Type::kCall) unexpected("a call");
    macro_body(statement, "endcall");
  }

  void parameters(Statement& statement) {
    expect("(");
    for (bool defaults = false; !accept(")");) {
      if (!statement.expressions.empty()) expect(",");
      Expression parameter = variable();
      if (defaults || at("=")) {
        expect("=");
        defaults = true;
        parameter.type = Expression::Type::kNamed;
        parameter = with(std::move(parameter), expression());
      }
      statement.expressions.push_back(std::move(parameter));
    }
  }

  void macro_body(Statement& statement, std::string_view ending) {
    const auto mentions = [&](std::string_view name) {
      const auto found = mentions_.find(name);
      return found == mentions_.end() ? 0 : found->second;
    };
    const size_t before[] = {mentions("caller"), mentions("varargs"), mentions("kwargs")};
    const bool outer = std::exchange(in_loop_, false);
    add_block(statement, {ending});
    in_loop_ = outer;
    statement.takes_caller = mentions("caller") > before[0];
    statement.takes_varargs = mentions("varargs") > before[1];
    statement.takes_kwargs = mentions("kwargs") > before[2];
  }

  Expression variable() {
    for (const std::string_view constant : {"true", "false", "none", "True", "False", "None"}) {
      if (at(constant)) unexpected("a variable");
    }
    if (in_loop_ && at("loop")) unexpected("a variable");
    return node(Expression::Type::kVariable, expect_name());
  }

  Expression target(bool attributes) {
    const Level level(*this);
    if (accept("(")) {
      Expression inner = targets(false);
      expect(")");
      return inner;
    }
    Expression name = variable();
    if (!attributes || !accept(".")) return name;
    return with(node(Expression::Type::kAttribute, expect_name()), std::move(name));
  }

  Expression targets(bool attributes) {
    Expression first = target(attributes);
    if (!at(",")) return first;
    Expression all = with(node(Expression::Type::kTuple), std::move(first));
    while (accept(",") && !at(")")) all = with(std::move(all), target(attributes));
    return all;
  }

  bool in_loop_ = false;
};

}  // namespace

Program parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    sdk::fail(sdk::Status::kCannotLoad, "the source has ", source.size(), " bytes; the limit is ",
              kMaxSourceBytes);
  }
  return Parser(source).run();
}

}  // namespace aprhost::jinja

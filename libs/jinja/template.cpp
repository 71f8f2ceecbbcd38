#include "libs/jinja/template.hpp"

#include "libs/jinja/evaluator.hpp"
#include "libs/jinja/parser.hpp"

namespace aprhost::jinja {

Template::Template(std::string_view source) : program_(std::make_shared<Program>(parse(source))) {}

Text Template::render(const Dict& variables, const Limits& limits, const OutputWatcher& watcher) const {
  const Budget budget(limits);
  Evaluator evaluator(variables, watcher);
  try {
    return evaluator.run(program_->body);
  } catch (const LimitPassed& error) {
    throw LimitPassed(sdk::concat("line ", evaluator.line(), ": ", error.what()));
  } catch (const sdk::Error& error) {
    sdk::fail(error.status(), "line ", evaluator.line(), ": ", error.what());
  }
}

bool Template::mentions(std::string_view variable) const { return program_->variables.contains(variable); }

}  // namespace aprhost::jinja

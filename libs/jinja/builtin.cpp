#include "libs/jinja/builtin.hpp"

#include <algorithm>

namespace aprhost::jinja {
namespace {

Arguments bind(const Builtin& builtin, const Arguments& arguments) {
  Arguments bound;
  size_t named_count = 0;
  for (std::string_view rest = builtin.parameters; !rest.empty();) {
    std::string_view parameter = rest.substr(0, rest.find(' '));
    rest.remove_prefix(std::min(parameter.size() + 1, rest.size()));
    const bool optional = parameter.ends_with('?');
    if (optional) parameter.remove_suffix(1);

    const size_t index = bound.values.size();
    const Value* value = index < arguments.values.size() ? &arguments.values[index] : nullptr;
    for (const auto& [name, named] : arguments.named.entries()) {
      if (value != nullptr || name.bytes() != parameter) continue;
      value = &named;
      ++named_count;
    }
    if (value == nullptr && !optional) fault("'", builtin.name, "' needs the argument '", parameter, "'");
    if (value != nullptr) bound.given_mask |= 1U << index;
    bound.values.push_back(value != nullptr ? *value : Value());
  }
  if (arguments.values.size() > bound.values.size() || named_count < arguments.named.entries().size()) {
    fault("'", builtin.name, "' got an argument that it does not take; its parameters are (",
          builtin.parameters, ")");
  }
  return bound;
}

}  // namespace

size_t Arguments::depth() const {
  size_t depth = 0;
  for (const Value& value : values) depth = std::max(depth, value.depth());
  for (const auto& entry : named.entries()) depth = std::max(depth, entry.second.depth());
  return depth;
}

Value Builtin::call(const Value& self, Arguments arguments) const {
  const Budget::Level level;
  if (parameters != "*") arguments = bind(*this, arguments);
  return run(self, arguments);
}

const Builtin* find_builtin(Builtins table, std::string_view name) {
  for (const Builtin& builtin : table) {
    if (builtin.name == name) return &builtin;
  }
  return nullptr;
}

const Builtin* find_filter(std::string_view name) {
  const Builtin* filter = find_builtin(scalar_filters(), name);
  return filter != nullptr ? filter : find_builtin(sequence_filters(), name);
}

Value apply_filter(std::string_view name, const Value& value, Arguments arguments) {
  const Builtin* filter = find_filter(name);
  if (filter == nullptr) not_implemented("the filter '", name, "'");
  return filter->call(value, std::move(arguments));
}

Value apply_test(std::string_view name, const Value& value, Arguments arguments) {
  const Builtin* test = find_builtin(tests(), name);
  if (test == nullptr) not_implemented("the test '", name, "'");
  return test->call(value, std::move(arguments));
}

}  // namespace aprhost::jinja

// The variables of a template, a pass of a loop, a macro call or a block.
#pragma once

#include "libs/jinja/value.hpp"

namespace aprhost::jinja {

// Lives on the stack, within the life of its parent.
class Scope {
 public:
  explicit Scope(const Scope* parent) : parent_(parent) {}
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  const Value* find(const Value& name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
      Budget::spend_steps(scope->variables_.size() / 16);
      for (const auto& [key, value] : scope->variables_) {
        if (key == name.bytes()) return &value;
      }
    }
    return nullptr;
  }

  // `name` must outlive the scope.
  void set(std::string_view name, Value value) {
    Budget::spend_steps(variables_.size() / 16);
    for (auto& variable : variables_) {
      if (variable.first != name) continue;
      variable.second = std::move(value);
      return;
    }
    if (variables_.empty()) variables_.reserve(4);  // A pass of a loop sets two at least.
    variables_.emplace_back(name, std::move(value));
  }

  // For a macro, which a template can keep in a namespace beyond the scope that it was defined in.
  std::weak_ptr<const Scope*> handle() {
    if (!anchor_) anchor_ = std::make_shared<const Scope*>(this);
    return anchor_;
  }

 private:
  const Scope* parent_;
  std::vector<std::pair<std::string_view, Value>> variables_;
  std::shared_ptr<const Scope*> anchor_;
};

}  // namespace aprhost::jinja

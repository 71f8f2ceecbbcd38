// The tools of a request, checked.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <set>
#include <string>
#include <vector>

namespace aprhost::chat {

struct ReplyRules;

struct Function {
  // Starts the errors about its schema.
  std::string subject() const { return "the parameters of the function '" + name + "'"; }

  std::string name;
  const nlohmann::ordered_json* parameters;  // Borrowed, and never null.
  bool is_strict;                            // Its arguments must be valid, also because the call is forced.
};

struct Functions {
  // Borrows from `tools`, which is an array or null. Throws kMalformed or kBadArgument.
  static Functions of(const nlohmann::ordered_json& tools, const ReplyRules& rules);

  std::vector<Function> callable;
  std::set<std::string, std::less<>> forbidden;  // The names of the others.
};

}  // namespace aprhost::chat

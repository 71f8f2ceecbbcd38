// The pieces from which a syntax builds the grammar of its calls.
#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>

#include "libs/chat/calls/functions.hpp"
#include "libs/grammar/grammar.hpp"

namespace aprhost::grammar {
class TokenIndex;
}

namespace aprhost::chat {

// Borrows all that it is given.
class CallGrammar {
 public:
  using Id = grammar::Grammar::Id;
  using Compile = std::function<Id(const nlohmann::ordered_json& schema)>;

  CallGrammar(grammar::Grammar& rules, const grammar::TokenIndex& index, std::span<const Function> functions,
              bool allows_several)
      : rules_(rules), index_(index), functions_(functions), allows_several_(allows_several) {}

  grammar::Grammar& rules() { return rules_; }
  Id literal(std::string_view text) { return rules_.literal(std::string(text)); }
  // The token if there is one, which is how the model has learnt it. A word may follow it.
  Id marker(std::string_view text);
  // The item once, or as often as the request allows.
  Id several(Id item, std::string_view separator);

  // The name of any function, then `between`, then that function's arguments. By default they are JSON.
  Id name_and_arguments(Id between, const Compile& compile = {});
  // {"name": NAME, KEY: ARGUMENTS, without the closing brace.
  Id open_object(std::string_view key = "arguments");
  // A JSON list of such objects, each of which `end` closes.
  Id object_list(Id end);

 private:
  grammar::Grammar& rules_;
  const grammar::TokenIndex& index_;
  std::span<const Function> functions_;
  bool allows_several_;
};

}  // namespace aprhost::chat

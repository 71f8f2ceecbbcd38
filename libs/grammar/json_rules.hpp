// From a JSON schema to the rules of a grammar. All that they match is valid; docs/structured-output.md says
// which valid texts they leave out.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "libs/grammar/grammar.hpp"

namespace aprhost::grammar {

// Each throws kMalformed for a keyword of the wrong form, and kBadArgument for one that is not enforced, for
// a schema that nothing satisfies and past a limit. They settle the grammar.

// A value, with no whitespace around it.
Grammar::Id json_value(Grammar& grammar, const nlohmann::ordered_json& schema);
// The same, if it is an object.
Grammar::Id json_object(Grammar& grammar, const nlohmann::ordered_json& schema);

struct Quote {
  std::string_view text;
  Grammar::Id rule;  // That writes it.
};
// An object without whitespace or escapes. A string lies between quotes, and never holds one. Members come in
// the order of the alphabet, a plain name is bare, and null may be None.
Grammar::Id terse_object(Grammar& grammar, const nlohmann::ordered_json& schema, const Quote& quote);

// An object as a run of members, each `before_name` NAME ">\n" VALUE "\n" `end` "\n".
struct MemberTags {
  std::string_view before_name;
  std::string_view end;
};
// A string is written bare, and never holds `end`. Other values are JSON, or True, False and None. Where
// MemberTypes allows a member other types too, a string never looks like a value of those.
Grammar::Id tagged_members(Grammar& grammar, const nlohmann::ordered_json& schema, const MemberTags& tags);

}  // namespace aprhost::grammar

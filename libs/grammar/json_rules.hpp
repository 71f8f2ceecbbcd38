// From a JSON schema to the rules of a grammar. What a grammar cannot express is left out, so a finished
// reply must still be checked. docs/structured-output.md says what that is, and which valid texts are never
// written.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "libs/grammar/grammar.hpp"

namespace aprhost::grammar {

// Each throws kMalformed for a keyword of the wrong form, and kBadArgument for a reference to another
// document, for a schema that nothing satisfies and past a limit. A Matcher can run the rule that they give.

// A value, with no whitespace around it. The required members of an object keep their order.
Grammar::Id json_value(Grammar& grammar, const nlohmann::ordered_json& schema);
// The arguments of a call: the same, if it is an object. Here and below, all members may come in any order.
Grammar::Id json_object(Grammar& grammar, const nlohmann::ordered_json& schema);

struct Quote {
  std::string_view text;
  Grammar::Id rule;  // That writes it.
};
// An object without whitespace or escapes. A string lies between quotes, and never holds one. A plain name
// is bare, and null may be None.
Grammar::Id terse_object(Grammar& grammar, const nlohmann::ordered_json& schema, const Quote& quote);

// An object as a run of members, each `before_name` NAME ">\n" VALUE "\n" `end` "\n".
// Between two members, the last two parts may be left out.
struct MemberTags {
  std::string_view before_name;
  std::string_view end;
};
// A string is written bare, and has no line that starts with `end`. Other values are JSON, or True, False and
// None. Where MemberTypes allows a member other types too, a string never looks like a value of those.
Grammar::Id tagged_members(Grammar& grammar, const nlohmann::ordered_json& schema, const MemberTags& tags);

}  // namespace aprhost::grammar

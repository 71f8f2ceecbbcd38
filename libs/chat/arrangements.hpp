// Other ways to say what a conversation says, for templates that refuse or skip its messages as they are. No
// text is lost or added, each keeps its origin, and a message that needs no change stays the same value.
#pragma once

#include "libs/jinja/value.hpp"

namespace aprhost::chat {

// Whether it has a name and a text. A result's name only repeats that of the function which was called.
bool has_speaker(const jinja::Value& message);
// "Ada: Hello"
jinja::Value with_speaker_in_text(const jinja::Value& message);

// Most templates pair calls with results by their order alone. So the calls that a run of results answers go
// into one message, and those that have no result go last.
jinja::Values with_calls_before_their_results(const jinja::Values& all);

// Every call has OpenAI's wrapper and an id, and every result has the role "tool" and its call's id.
jinja::Values with_usual_calls(const jinja::Values& all);
// The system and developer messages at the start become one system message.
jinja::Values with_one_system_message(const jinja::Values& all);
jinja::Values with_later_system_as_user(const jinja::Values& all);
// Neighbours of one role are joined, and an empty message of the user's opens a dialogue that has none there.
// One also keeps a last message of the assistant's apart, if that `continues`.
jinja::Values with_alternating_turns(const jinja::Values& all, bool continues);
// For turns that alternate.
jinja::Values with_system_in_first_turn(const jinja::Values& all);

// The text beside a message's calls gets a message of its own.
jinja::Values with_text_before_calls(const jinja::Values& all);
// For a template that wants one text of the assistant's between two of the user's. The texts beside a turn's
// calls join the reply that ends the turn. Until there is one, they stand before the last of those calls.
jinja::Values with_one_text_a_turn(const jinja::Values& all);

}  // namespace aprhost::chat

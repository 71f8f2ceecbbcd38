// How a model marks its reasoning and its tool calls.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "libs/grammar/json_types.hpp"

namespace aprhost::chat {

struct CallSyntax;

// A word may follow the part of a marker that can be a token, as in "<|channel>thought".
constexpr std::string_view token_part(std::string_view marker) {
  return marker.substr(0, marker.find_last_of(">]") + 1);
}

struct ReasoningMarkers {
  std::string_view start;  // Both are empty if the model does not reason here.
  std::string_view end;
  bool started = false;    // By the prompt.
  bool continued = false;  // The prompt ends within its text, so leading whitespace is kept.
  // The model leaves these in its content, where they mean nothing. Each starts with a token.
  std::span<const std::string_view> strays;
};

// Of one reply.
struct ReplySyntax {
  using Functions = std::map<std::string, grammar::MemberTypes, std::less<>>;

  ReasoningMarkers reasoning;
  const CallSyntax* calls = nullptr;  // Null if nothing may be called.
  Functions functions;                // Those that may be called, by name.
  // The other tools, whose names are never taken for a slip.
  std::set<std::string, std::less<>> forbidden_functions;
  // The content is one JSON value, so a marker within it is only text.
  bool is_json = false;
  // A grammar holds the calls to their syntax, so what looks like a slip is the text of a value.
  bool is_constrained = false;
  // The opening marker is a token, so where other tokens spell it, it is only text. A constraint never lets
  // them.
  bool opens_with_token = false;
  // Likewise only its token ends the reasoning, so that a model can quote the marker while it reasons. But
  // one that has spelled the start although that is a token will spell the end too.
  bool reasoning_ends_with_token = false;
  bool reasoning_starts_with_token = false;
};

}  // namespace aprhost::chat

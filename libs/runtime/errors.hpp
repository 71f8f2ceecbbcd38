// Refusals that a dialect may want to put in its own words.
#pragma once

#include <string>

#include "aprhost/sdk/error.hpp"

namespace aprhost::runtime {

// A part of a request that cannot be obeyed. The message is "'FIELD' PROBLEM".
class BadField : public sdk::Error {
 public:
  BadField(std::string name, std::string_view problem)
      : sdk::Error(sdk::Status::kBadArgument, sdk::concat("'", name, "' ", problem)),
        field(std::move(name)) {}

  std::string field;
};

// A prompt that leaves no room for a reply.
class ContextOverflow : public sdk::Error {
 public:
  enum class Limit : uint8_t { kModel, kContextOption, kCacheBudget };

  struct Figures {
    size_t prompt_tokens;
    bool is_exact;  // If false, counting stopped there and the prompt has more.
    size_t context_tokens;
    Limit limit;  // What keeps the context from being longer.
  };

  explicit ContextOverflow(const Figures& found);

  Figures figures;
};

}  // namespace aprhost::runtime

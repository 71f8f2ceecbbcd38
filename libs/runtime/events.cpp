#include "libs/runtime/events.hpp"

namespace aprhost::runtime {

void Reply::add(const Event& event) {
  if (const auto* failure = event.as<Failure>()) throw sdk::Error(failure->error);
  if (const auto* delta = event.as<chat::Delta>()) chat::Reply::add(*delta);
  if (const auto* drawn = event.as<Drawn>()) tokens.push_back(drawn->token);
  if (const auto* logprob = event.as<Logprob>()) logprobs.push_back(*logprob);
  if (const auto* last = event.as<End>()) end = *last;
}

}  // namespace aprhost::runtime

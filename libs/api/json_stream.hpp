// A request, its events and its reply as the JSON of the C interface.
#pragma once

#include <memory>
#include <optional>

#include "aprhost/sdk/json.hpp"
#include "libs/api/exchange.hpp"

namespace aprhost::api {

// For one thread at a time, but for `cancel`.
class JsonStream {
 public:
  // `request` has `messages` or a `prompt`. With `may_stream`, it streams unless it says otherwise.
  JsonStream(std::shared_ptr<LoadedModel> model, const sdk::Json& request, bool may_stream);

  // An array, after one step at most. Nothing once the last event has been given.
  std::optional<sdk::Json> pull();
  void finish() { exchange_.finish(); }
  void cancel() noexcept { exchange_.cancel(); }
  bool has_ended() const { return exchange_.has_ended(); }
  // Throws the failure, if there was one.
  sdk::Json reply() const;

 private:
  sdk::Json event_json(const runtime::Event& event) const;
  sdk::Json choice_json(size_t index, const runtime::Reply& reply) const;

  const std::shared_ptr<LoadedModel> model_;
  const bool is_chat_;
  Exchange exchange_;
  bool has_given_prompt_ = false;
};

}  // namespace aprhost::api

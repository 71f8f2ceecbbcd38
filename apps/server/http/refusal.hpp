// Errors in the shape that OpenAI's clients expect.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "apps/server/http/http.hpp"
#include "aprhost/sdk/error.hpp"

namespace aprhost::server {

// An Error that knows its HTTP status. `field` and `code` may be empty.
class Refusal : public sdk::Error {
 public:
  Refusal(unsigned http_status, const std::string& message, std::string field = {}, std::string code = {})
      : Error(sdk::Status::kBadArgument, message),
        http_status_(http_status),
        field_(std::move(field)),
        code_(std::move(code)) {}

  unsigned http_status() const { return http_status_; }
  const std::string& field() const { return field_; }
  const std::string& code() const { return code_; }

 private:
  unsigned http_status_;
  std::string field_;
  std::string code_;
};

// For a request that was still under way when the time for draining ran out.
Refusal stopped_too_soon();

// {"error": {"message", "type", "param", "code"}}
nlohmann::ordered_json error_json(const Refusal& refusal);
// Bytes that are not UTF-8, which an error may quote, become U+FFFD.
HttpResponse json_response(const nlohmann::ordered_json& document, unsigned status = 200);

// Any other Error is a 400: what can fail before a request reaches the engine is the request. Other
// exceptions are a 500.
Refusal plain_refusal(const std::exception& error);
HttpResponse error_response(const std::exception& error);

}  // namespace aprhost::server

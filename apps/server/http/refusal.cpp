#include "apps/server/http/refusal.hpp"

#include "aprhost/sdk/json.hpp"

namespace aprhost::server {
namespace {

using sdk::Json;

// A message may quote what the client sent.
constexpr size_t kMaxMessageBytes = 2000;

std::string_view type_of(unsigned status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 422) return "invalid_reply_error";
  if (status == 429) return "rate_limit_error";
  return status >= 500 ? "server_error" : "invalid_request_error";
}

Json text_or_null(const std::string& text) {
  return text.empty() ? Json() : Json(text.substr(0, kMaxMessageBytes));
}

HttpResponse response_to(const Refusal& refusal) {
  const unsigned status = refusal.http_status();
  HttpResponse response = json_response(error_json(refusal), status);
  if (status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  if (status == 429 || status == 503) response.headers["Retry-After"] = "1";
  return response;
}

}  // namespace

Refusal stopped_too_soon() { return {503, "the server stopped before the reply had ended", "", "draining"}; }

Json error_json(const Refusal& refusal) {
  return {{"error",
           {{"message", text_or_null(refusal.what())},
            {"type", type_of(refusal.http_status())},
            {"param", text_or_null(refusal.field())},
            {"code", text_or_null(refusal.code())}}}};
}

HttpResponse json_response(const Json& document, unsigned status) {
  return {status,
          {{"Content-Type", "application/json"}},
          document.dump(-1, ' ', false, Json::error_handler_t::replace)};
}

Refusal plain_refusal(const std::exception& error) {
  if (const auto* refusal = dynamic_cast<const Refusal*>(&error)) return *refusal;
  return {dynamic_cast<const sdk::Error*>(&error) != nullptr ? 400U : 500U, error.what()};
}

HttpResponse error_response(const std::exception& error) { return response_to(plain_refusal(error)); }

}  // namespace aprhost::server

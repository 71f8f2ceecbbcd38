// Model::generate.
#include "aprhost/sdk/exact_json.hpp"
#include "libs/api/exchange.hpp"
#include "libs/api/options.hpp"

namespace aprhost {
namespace {

runtime::Request request_of(std::span<const Token> prompt, const GenerateOptions& options) {
  runtime::Request request{.input = runtime::TokenIds{{prompt.begin(), prompt.end()}, options.continues_text},
                           .sampling = {.temperature = options.temperature,
                                        .top_k = options.top_k,
                                        .top_p = options.top_p,
                                        .min_p = options.min_p,
                                        .repeat_penalty = options.repeat_penalty,
                                        .repeat_window = options.repeat_window},
                           .defaults = runtime::SamplingDefaults::kGreedy,
                           .max_tokens = options.max_tokens,
                           .stops = options.stop,
                           .ignores_eos = options.ignore_eos};
  if (options.seed != kRandomSeed) request.sampling.seed = options.seed;
  if (options.json_schema.empty()) return request;
  request.rules.schema_name = "json_schema";
  request.rules.schema = std::make_shared<sdk::Json>(
      sdk::with_subject("json_schema", [&] { return sdk::parse_exact_json(options.json_schema); }));
  return request;
}

}  // namespace

Reply Model::generate(std::span<const Token> prompt, const GenerateOptions& options,
                      const TextCallback& on_text) {
  runtime::Request request = request_of(prompt, api::completed(options));
  request.streams = on_text != nullptr;
  api::Exchange exchange(*parts_, std::move(request));
  std::string unshown;
  exchange.finish([&](const runtime::Event& event) {
    const auto* delta = event.as<chat::Delta>();
    if (delta != nullptr && delta->kind == chat::Delta::Kind::kContent) unshown += delta->text;
    if (event.as<runtime::Drawn>() == nullptr && (!event.is_last() || unshown.empty())) return;
    if (on_text) on_text(unshown);
    unshown.clear();
  });
  const runtime::Reply& reply = exchange.replies().front();
  const runtime::Usage& usage = reply.end.usage;
  return {.text = reply.content,
          .reasoning = reply.reasoning,
          .tokens = reply.tokens,
          .finish = api::public_finish(reply.end.finish),
          .cached_prompt_tokens = static_cast<uint32_t>(usage.cached_tokens),
          .drafted_tokens = static_cast<uint32_t>(usage.drafted_tokens),
          .accepted_tokens = static_cast<uint32_t>(usage.accepted_tokens),
          .prompt_seconds = usage.prompt_seconds,
          .reply_seconds = usage.reply_seconds};
}

}  // namespace aprhost

// Model::generate, and what may be done while it runs.
#include <chrono>
#include <cmath>
#include <random>

#include "aprhost/sdk/json.hpp"
#include "libs/api/options.hpp"
#include "libs/api/parts.hpp"
#include "libs/engine/reply_text.hpp"

namespace aprhost {
namespace {

using Clock = std::chrono::steady_clock;

engine::Sampling sampling_of(const GenerateOptions& options) {
  const auto require = [](std::string_view name, float value, float least, float most) {
    if (!(value >= least && value <= most)) {
      sdk::fail(sdk::Status::kBadArgument, name, " must be from ", least, " to ", most, ", not ", value);
    }
  };
  require("temperature", options.temperature, 0, 100);
  require("top_p", options.top_p, 0, 1);
  require("min_p", options.min_p, 0, 1);
  require("repeat_penalty", options.repeat_penalty, 0.01F, 100);
  const uint64_t seed = options.seed == kRandomSeed ? std::random_device()() : options.seed;
  return {options.temperature,    options.top_k,         options.top_p, options.min_p,
          options.repeat_penalty, options.repeat_window, seed};
}

Finish finish_of(engine::Finish finish) {
  switch (finish) {
    case engine::Finish::kMaxTokens: return Finish::kMaxTokens;
    case engine::Finish::kContextFull: return Finish::kContextFull;
    case engine::Finish::kCancelled: return Finish::kCancelled;
    default: return Finish::kStop;
  }
}

// Without a schema, there is no constraint and all text is content.
chat::Turn turn_for(const Model::Parts& parts, std::span<const Token> prompt,
                    const GenerateOptions& options) {
  if (options.json_schema.empty()) return {};
  if (options.ignore_eos || !options.stop.empty()) {
    sdk::fail(sdk::Status::kBadArgument, "json_schema decides where a reply ends, so it cannot go with ",
              options.ignore_eos ? "ignore_eos" : "stop");
  }
  chat::ReplyRules rules{.schema_name = "json_schema"};
  rules.schema = std::make_shared<sdk::Json>(
      sdk::with_subject(rules.schema_name, [&] { return sdk::parse_json(options.json_schema); }));
  // The end of the prompt shows whether it has opened the reasoning.
  const std::span<const Token> end = prompt.last(std::min<size_t>(prompt.size(), 32));
  return parts.assistant.prepare(chat::Prompt{.text = parts.vocabulary.tokenizer.decode(end)}, rules);
}

// One request. Text reaches the callback between the engine's steps, so that the callback may use the model.
class Generation {
 public:
  Generation(Model::Parts& parts, const GenerateOptions& options, chat::ReplyParser parser)
      : parts_(parts),
        parser_(std::move(parser)),
        text_(parts.vocabulary.tokenizer.decoder(options.continues_text), engine::StopStrings(options.stop)) {
  }
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;
  // If a callback throws, the request must not outlive this.
  ~Generation() {
    if (id_ != 0 && !has_ended_) parts_.engine().cancel(id_, true);
  }

  Reply run(engine::Request request, const TextCallback& on_text) {
    request.on_token = [this](Token token) { return take(token); };
    request.on_finish = [this](const engine::Outcome& outcome) { end(outcome); };
    request.on_error = [this](const Error& error) {
      has_ended_ = true;
      error_ = error;
    };
    engine::Engine& engine = parts_.engine();
    start_ = Clock::now();
    const size_t prompt_tokens = request.prompt.size();
    id_ = engine.submit(std::move(request));
    while (!has_ended_) {
      if (parts_.on_prompt_progress && reply_.tokens.empty())
        parts_.on_prompt_progress(engine.computed_count(id_), prompt_tokens);
      if (parts_.is_cancelled) {
        engine.cancel(id_, true);
      } else {
        engine.step();
      }
      for (const std::string& piece : pieces_) show(content_of(parser_.push(piece)), on_text);
      pieces_.clear();
    }
    if (error_) throw Error(*error_);
    std::string rest = content_of(parser_.push(text_.finish()));
    rest += content_of(parser_.finish());
    if (!rest.empty()) show(rest, on_text);
    reply_.reasoning = parser_.reply().reasoning;
    return std::move(reply_);
  }

 private:
  double elapsed() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  bool take(Token token) {
    if (reply_.tokens.empty()) reply_.prompt_seconds = elapsed();
    reply_.reply_seconds = elapsed() - reply_.prompt_seconds;
    reply_.tokens.push_back(token);
    pieces_.push_back(text_.push(token));
    // Only a schema makes the parser look for markers, and then no text is held back.
    parser_.note_token(pieces_.back());
    return !text_.stopped();
  }

  void end(const engine::Outcome& outcome) {
    if (reply_.tokens.empty()) reply_.prompt_seconds = elapsed();
    reply_.finish = finish_of(outcome.finish);
    reply_.cached_prompt_tokens = outcome.cached_prompt_tokens;
    reply_.drafted_tokens = outcome.drafted_tokens;
    reply_.accepted_tokens = outcome.accepted_tokens;
    has_ended_ = true;
  }

  static std::string content_of(const std::vector<chat::Delta>& deltas) {
    std::string content;
    for (const chat::Delta& delta : deltas) {
      if (delta.kind == chat::Delta::Kind::kContent) content += delta.text;
    }
    return content;
  }

  void show(const std::string& piece, const TextCallback& on_text) {
    reply_.text += piece;
    if (on_text) on_text(piece);
  }

  Model::Parts& parts_;
  chat::ReplyParser parser_;
  engine::ReplyText text_;
  engine::Engine::RequestId id_ = 0;
  Clock::time_point start_;
  std::vector<std::string> pieces_;  // Of the current step.
  Reply reply_;
  bool has_ended_ = false;
  std::optional<Error> error_;
};

}  // namespace

Reply Model::generate(std::span<const Token> prompt, const GenerateOptions& options,
                      const TextCallback& on_text) {
  parts_->is_cancelled = false;
  engine::Request request{.prompt = {prompt.begin(), prompt.end()},
                          .max_tokens = api::checked(options).max_tokens,
                          .sampling = sampling_of(options)};
  if (!options.ignore_eos) request.stop_tokens = parts_->vocabulary.stop_tokens;
  const chat::Turn turn = turn_for(*parts_, prompt, options);
  if (turn.make_constraint) request.constraint = turn.make_constraint();
  return Generation(*parts_, options, chat::ReplyParser(turn.syntax)).run(std::move(request), on_text);
}

void Model::cancel() noexcept { parts_->is_cancelled = true; }

void Model::swap_backend(const std::string& name) { parts_->swap(name, engine::Transfer::kMove); }

std::string Model::backend() { return parts_->engine().program().backend_id(); }

}  // namespace aprhost

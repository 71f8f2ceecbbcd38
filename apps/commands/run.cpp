#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>

#include "apps/compute.hpp"
#include "apps/generation.hpp"
#include "apps/io.hpp"
#include "apps/model_argument.hpp"
#include "apps/prompt.hpp"
#include "apps/swaps.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/engine/stop_strings.hpp"
#include "libs/model/facts.hpp"

namespace aprhost::app {
namespace {

using engine::Finish;
using Clock = std::chrono::steady_clock;

constexpr uint32_t kDefaultContext = 8192;

volatile std::sig_atomic_t interrupted = 0;

// The first Ctrl-C ends the reply after the current step. A second one ends the program at once.
void catch_one_interrupt() {
  struct sigaction action {};
  action.sa_handler = [](int) { interrupted = 1; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  ::sigaction(SIGINT, &action, nullptr);
}

// The reply as text, printed as it grows if it streams.
class Reply {
 public:
  Reply(core::Tokenizer::Decoder decoder, engine::StopStrings stops, bool streams)
      : decoder_(std::move(decoder)), stops_(std::move(stops)), streams_(streams) {}

  // False once a stop string has ended the reply.
  bool push(core::Token token) {
    tokens_.push_back(token);
    show(stops_.push(decoder_.push(token)));
    return !stops_.stopped();
  }

  void finish() {
    show(stops_.push(decoder_.finish()));
    show(stops_.finish());
    if (streams_) print("\n");
  }

  const std::string& text() const { return text_; }
  const std::vector<core::Token>& tokens() const { return tokens_; }

 private:
  void show(const std::string& piece) {
    text_ += piece;
    // A model can write escape sequences, which a terminal would obey.
    if (streams_) print(on_terminal_ ? sdk::printable(piece, "\n\t") : piece);
  }

  core::Tokenizer::Decoder decoder_;
  engine::StopStrings stops_;
  bool streams_;
  bool on_terminal_ = ::isatty(STDOUT_FILENO) != 0;
  std::string text_;
  std::vector<core::Token> tokens_;
};

struct Result {
  engine::Outcome outcome;
  double prompt_seconds = 0;  // Until the first token.
  double reply_seconds = 0;
};

void swap_or_stay(engine::Engine& engine, SwapPlan& swaps) {
  try {
    swaps.perform_next(engine.program(), std::bind_front(&engine::Engine::swap, &engine));
  } catch (const sdk::Error& error) {
    sdk::warn("the swap failed, so the reply goes on on ", engine.program().backend_id(), ": ", error.what());
  }
}

Result generate(engine::Engine& engine, engine::Request request, SwapPlan& swaps, Reply& reply) {
  Result result{};
  bool finished = false;
  const Clock::time_point start = Clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(Clock::now() - start).count(); };
  request.on_token = [&](core::Token token) {
    if (reply.tokens().empty()) result.prompt_seconds = elapsed();
    result.reply_seconds = elapsed() - result.prompt_seconds;
    return reply.push(token);
  };
  request.on_finish = [&](const engine::Outcome& outcome) {
    if (reply.tokens().empty()) result.prompt_seconds = elapsed();
    result.outcome = outcome;
    finished = true;
  };
  const engine::Engine::RequestId id = engine.submit(std::move(request));
  catch_one_interrupt();
  while (!finished) {
    while (swaps.next_due() <= reply.tokens().size()) swap_or_stay(engine, swaps);
    if (interrupted != 0) engine.cancel(id);
    engine.step();
  }
  reply.finish();
  return result;
}

// No more than the reply can use, since a backend may allocate all of it.
uint32_t context_for(const Invocation& invocation, const model::Settings& settings,
                     const engine::Request& request) {
  const uint64_t limit = context_limit(invocation, settings);
  engine::require_room(request.prompt.size(), limit);
  const uint64_t wanted = request.prompt.size() + std::max(request.max_tokens, 1U);
  const bool capped =
      !invocation.has("context") && request.prompt.size() + kDefaultMaxTokens <= kDefaultContext;
  return std::min({wanted, limit, capped ? kDefaultContext : limit});
}

std::string_view finish_reason(Finish finish) {
  if (finish == Finish::kCancelled) return "cancelled";
  return finish == Finish::kMaxTokens || finish == Finish::kContextFull ? "length" : "stop";
}

void log_result(const Result& result, size_t prompt_tokens, size_t reply_tokens) {
  const engine::Outcome& outcome = result.outcome;
  if (outcome.finish == Finish::kMaxTokens)
    sdk::inform("the reply was cut at ", reply_tokens, " tokens; -n allows more");
  if (outcome.finish == Finish::kContextFull) {
    sdk::inform("the reply was cut: the context of ", prompt_tokens + reply_tokens, " tokens is full");
  }
  std::string line =
      sdk::concat("prompt: ", prompt_tokens, " tokens in ", format_fixed(result.prompt_seconds, 2),
                  " s; reply: ", reply_tokens, " tokens");
  if (reply_tokens > 1)
    line += sdk::concat(" at ", format_fixed((reply_tokens - 1) / result.reply_seconds, 1), " tokens/s");
  if (outcome.drafted_tokens != 0) {
    line += sdk::concat("; ", outcome.accepted_tokens, " of ", outcome.drafted_tokens, " guesses were right");
  }
  sdk::inform(line);
}

sdk::Status run(const Invocation& invocation) {
  const engine::BackendChoice choice = backend_choice(invocation);
  engine::Request request = read_request(invocation);
  engine::StopStrings stops(invocation.texts("stop"));
  SwapPlan swaps(invocation);

  const core::ModelFile file = open_model(invocation, invocation.operands()[0]);
  const auto network = model::Network::load(file);
  const auto vocabulary = tokenizer::Vocabulary::load(invocation.registry(), file, model::network_facts(file),
                                                      invocation.text("manifest"));
  const chat::Prompt prompt = read_prompt(invocation, vocabulary);
  request.prompt = prompt.tokens;
  if (!invocation.has("ignore-eos")) request.stop_tokens = vocabulary.stop_tokens;

  const uint32_t context = context_for(invocation, network.settings, request);
  auto drafter = make_drafter(invocation, vocabulary, network.settings, choice, context);
  auto program =
      compile(invocation, network, choice,
              {.context_tokens = context, .outputs_per_sequence = drafter ? engine::kMaxDraftTokens + 1 : 1});
  engine::Engine engine(std::move(program), std::move(drafter));

  const bool continues_text = invocation.has("raw") || vocabulary.chat_templates.empty();
  Reply reply(vocabulary.tokenizer.decoder(continues_text), std::move(stops), !invocation.has("json"));
  const Result result = generate(engine, request, swaps, reply);
  log_result(result, prompt.tokens.size(), reply.tokens().size());
  if (invocation.has("json")) {
    print_json({{"text", reply.text()},
                {"prompt_tokens", prompt.tokens},
                {"tokens", reply.tokens()},
                {"finish_reason", finish_reason(result.outcome.finish)},
                {"backend", engine.program().backend_id()},
                {"seed", request.sampling.seed},
                {"prompt_seconds", result.prompt_seconds},
                {"reply_seconds", result.reply_seconds},
                {"drafted_tokens", result.outcome.drafted_tokens},
                {"accepted_tokens", result.outcome.accepted_tokens}});
  }
  if (interrupted != 0) std::raise(SIGINT);  // So that a shell's loop stops too.
  return sdk::Status::kOk;
}

const Registration kRun([] {
  return Command{
      "run",
      {"MODEL"},
      "Answer a prompt",
      prompt_options() + generation_options() +
          Options{{"json", "", "print the reply and its tokens as JSON"}} + compute_options() +
          swap_options() + model_options(),
      {"aprhost run hf://HuggingFaceTB/SmolLM2-135M-Instruct -p \"What is the capital of France?\"",
       "aprhost run model.gguf -p \"Summarise this:\" -f notes.txt --temperature 0.7 --seed 1",
       "aprhost run model.gguf --raw -p \"Once upon a time\" -n 64 --json"},
      run};
});

}  // namespace
}  // namespace aprhost::app

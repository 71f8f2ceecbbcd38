#include "libs/diagnose/specimen.hpp"

#include <algorithm>
#include <chrono>

#include "aprhost/sdk/json.hpp"
#include "libs/chat/prompt.hpp"
#include "libs/engine/engine.hpp"
#include "libs/model/decoder.hpp"
#include "libs/model/facts.hpp"
#include "libs/model/quantized.hpp"

namespace aprhost::diagnose {
namespace {

using sdk::Status;

constexpr uint32_t kCheckContext = 1024;
constexpr uint32_t kCheckOutputs = 64;

constexpr const char* kProse =
    "The town lies on the north bank of the river, about ten miles from the sea. Most of the people who live "
    "there work in the city, and they take the train in the morning and come back in the evening. There is a "
    "school, a small library and a market, which is open on Saturdays. In the summer, when the weather is "
    "warm, children swim in the river and their parents sit in the shade of the trees. In the winter it gets "
    "dark early, and the streets are quiet. It is not a famous place, but those who have grown up there "
    "often say that they would not want to live anywhere else.";

// The reason why `load` failed. A fault of the command line is not the model's.
std::string problem_of(const std::function<void()>& load) {
  try {
    load();
    return "";
  } catch (const sdk::Error& error) {
    if (error.status() == Status::kNotFound || error.status() == Status::kBadArgument) throw;
    return error.what();
  }
}

}  // namespace

Specimen Specimen::load(const core::Registry& registry, core::ModelFile file, const LoadOptions& options) {
  Specimen specimen{.file = std::move(file)};
  specimen.network_problem = problem_of([&] {
    const model::Network loaded = model::Network::load(specimen.file);
    specimen.context_tokens = std::min(loaded.settings.context_tokens, options.context_tokens);
    specimen.network =
        options.quantization ? model::quantized(registry, loaded, *options.quantization) : loaded;
  });
  specimen.vocabulary_problem = problem_of([&] {
    specimen.vocabulary = tokenizer::Vocabulary::load(
        registry, specimen.file, model::network_facts(specimen.file), options.manifest_path);
  });
  return specimen;
}

Tokens Specimen::sample_tokens(size_t count) const {
  count = std::min<size_t>(count, context_tokens);
  Tokens tokens = vocabulary ? prompt(kProse, false) : Tokens();
  // A broken tokenizer may drop all of the text.
  if (tokens.size() < 2) {
    tokens.clear();
    for (size_t i = 1; i <= count; ++i) tokens.push_back(i * 7919 % network->settings.vocabulary_size);
  }
  tokens.resize(std::min(count, tokens.size()));
  return tokens;
}

Tokens Specimen::prompt(const std::string& question, bool as_chat) const {
  if (!as_chat || vocabulary->chat_templates.empty()) {
    return chat::plain_prompt(*vocabulary, question, core::Origin::kMessage).tokens;
  }
  chat::Conversation conversation;
  conversation.add_text("user", question);
  conversation.set_variable("enable_thinking", sdk::Json(false));
  return chat::chat_prompt(*vocabulary, conversation).tokens;
}

std::unique_ptr<core::Program> Specimen::compile(const core::Registry& registry,
                                                 const engine::BackendChoice& choice) const {
  const uint32_t context = std::min(context_tokens, kCheckContext);
  return engine::compile(
      registry, model::build_graph(*network, context), choice,
      {.context_tokens = context, .outputs_per_sequence = std::min(context, kCheckOutputs)});
}

uint32_t device_kind(const core::Registry& registry, const core::Program& program,
                     const engine::BackendChoice& choice) {
  const std::vector<sdk::Device> devices =
      core::list_devices(core::find_backend(registry, program.backend_id()));
  for (const sdk::Device& device : devices) {
    if (choice.name == sdk::concat(program.backend_id(), ':', device.name)) return device.kind;
  }
  return devices.at(0).kind;
}

Reply generate(std::unique_ptr<core::Program>& program, const tokenizer::Vocabulary& vocabulary,
               const Tokens& prompt, const ReplyOptions& options) {
  using Clock = std::chrono::steady_clock;
  Reply reply;
  std::exception_ptr failure;
  core::Tokenizer::Decoder decoder = vocabulary.tokenizer.decoder();
  engine::Engine engine(std::move(program));
  const Clock::time_point start = Clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(Clock::now() - start).count(); };

  engine::Request request{.prompt = prompt, .max_tokens = options.max_tokens};
  if (!options.ignore_stop_tokens) request.stop_tokens = vocabulary.stop_tokens;
  request.on_token = [&](core::Token token) {
    if (reply.tokens.empty()) reply.prompt_seconds = elapsed();
    reply.tokens.push_back(token);
    reply.text += decoder.push(token);
    return !options.enough || !options.enough(reply);
  };
  request.on_finish = [&](const engine::Outcome& outcome) {
    reply.stopped = outcome.finish == engine::Finish::kStopToken;
  };
  try {
    engine.submit(std::move(request));
    while (engine.step()) {
    }
  } catch (...) {
    failure = std::current_exception();
  }
  reply.total_seconds = elapsed();
  program = std::move(engine).release();
  if (failure) std::rethrow_exception(failure);
  if (reply.stopped) reply.text += decoder.finish();
  return reply;
}

}  // namespace aprhost::diagnose

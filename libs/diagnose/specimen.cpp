#include "libs/diagnose/specimen.hpp"

#include <algorithm>
#include <chrono>

#include "aprhost/sdk/json.hpp"
#include "libs/runtime/stream.hpp"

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
  Specimen specimen{{registry, std::move(file), {options.manifest_path, options.quantization.value_or("")}}};
  specimen.network_problem = problem_of([&] {
    specimen.network = &specimen.model.network();
    specimen.context_tokens = std::min(specimen.model.context_limit(), options.context_tokens);
  });
  specimen.vocabulary_problem = problem_of([&] { specimen.vocabulary = &specimen.model.vocabulary(); });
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
  if (!as_chat || vocabulary->chat_templates.empty())
    return runtime::render(model, {.input = runtime::PlainText{question}}).tokens;
  chat::Conversation conversation;
  conversation.add_text("user", question);
  conversation.set_variable("enable_thinking", sdk::Json(false));
  return runtime::render(model, {.input = std::move(conversation), .hints = {"enable_thinking"}}).tokens;
}

std::unique_ptr<core::Program> Specimen::compile(const engine::BackendChoice& choice) const {
  const uint32_t context = std::min(context_tokens, kCheckContext);
  return model.compile(choice,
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

Reply generate(std::unique_ptr<core::Program>& program, const runtime::Model& model, const Tokens& prompt,
               const ReplyOptions& options) {
  runtime::Runner runner(model, std::move(program));
  const std::shared_ptr<void> give_back(nullptr, [&](void*) { program = std::move(runner).release(); });
  runtime::Plan plan = runner.prepare({.input = runtime::TokenIds{prompt, false},
                                       .defaults = runtime::SamplingDefaults::kGreedy,
                                       .max_tokens = options.max_tokens,
                                       .ignores_eos = options.ignore_stop_tokens});
  const auto start = std::chrono::steady_clock::now();
  Reply reply;
  runtime::Reply sum;
  for (runtime::Stream stream(runner, std::move(plan)); !stream.has_ended();) {
    for (const runtime::Event& event : stream.pull()) {
      sum.add(event);
      if (event.as<runtime::Drawn>() == nullptr) continue;
      reply.text = sum.content;
      reply.tokens = sum.tokens;
      if (options.enough && options.enough(reply)) stream.cancel();
    }
  }
  reply.total_seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  reply.prompt_seconds = sum.end.usage.prompt_seconds;
  reply.stopped = sum.end.finish == runtime::Finish::kStop;
  if (reply.stopped) reply.text = sum.content;
  return reply;
}

}  // namespace aprhost::diagnose

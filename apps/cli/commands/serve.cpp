#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <sstream>

#include "apps/cli/options/compute.hpp"
#include "apps/cli/options/model_argument.hpp"
#include "apps/cli/signals.hpp"
#include "apps/server/service.hpp"
#include "aprhost/sdk/log.hpp"
#include "libs/chat/template_check.hpp"
#include "libs/hub/reference.hpp"
#include "libs/model/facts.hpp"

namespace aprhost::app {
namespace {

// Beside those of accepted requests: for idle clients, health checks and refusals.
constexpr size_t kSpareConnections = 512;
// Each takes a row of logits, a megabyte for the largest vocabularies.
constexpr uint32_t kScoredRowsPerStep = 32;
constexpr size_t kLeastListedKeyBytes = 16;

// A variable that is set but blank gives an empty key, which is refused rather than taken for no key.
server::Keys read_keys(const Invocation& invocation) {
  server::Keys keys{invocation.texts("api-key"), invocation.text("admin-key")};
  if (const char* variable = std::getenv("APRHOST_API_KEY"); variable != nullptr && keys.api.empty()) {
    std::istringstream words(variable);
    keys.api.assign(std::istream_iterator<std::string>(words), {});
    if (keys.api.empty()) keys.api.emplace_back();
    // Or each word of a passphrase would open the server.
    const auto is_short = [](const std::string& key) { return key.size() < kLeastListedKeyBytes; };
    if (keys.api.size() > 1 && std::ranges::any_of(keys.api, is_short)) {
      sdk::fail(sdk::Status::kBadArgument,
                "spaces in APRHOST_API_KEY separate keys, and each of several needs ", kLeastListedKeyBytes,
                " characters or more");
    }
  }
  if (const char* variable = std::getenv("APRHOST_ADMIN_KEY"); variable != nullptr && !keys.admin)
    keys.admin = variable;
  return keys;
}

// It does not give away where the file is.
std::string default_name(const std::string& operand) {
  if (hub::Reference::is_one(operand)) return hub::Reference::parse(operand).repository;
  const std::filesystem::path path = std::filesystem::absolute(operand).lexically_normal();
  return std::filesystem::is_directory(path) ? (path / "").parent_path().filename() : path.stem();
}

struct Loaded {
  std::unique_ptr<const server::ServedModel> model;
  std::unique_ptr<engine::Engine> engine;
};

Loaded load(const Invocation& invocation, const LoadOptions& options, uint32_t sequence_count) {
  const std::string& operand = invocation.operands()[0];
  const core::ModelFile file = open_model(invocation, operand);
  const auto network = model::Network::load(file);
  auto vocabulary =
      tokenizer::Vocabulary::load(invocation.registry(), file, model::network_facts(file), options.manifest);
  chat::require_sound_templates(vocabulary);
  const uint32_t context = api::usual_context(options, network.settings);
  auto drafter = api::make_drafter(
      invocation.registry(), [&](const std::string& name) { return open_model(invocation, name); }, options,
      vocabulary, network.settings, context);
  auto program = api::compile(invocation.registry(), network, options,
                              {.context_tokens = context,
                               .sequence_count = sequence_count,
                               .outputs_per_sequence = drafter ? engine::kMaxDraftTokens + 1 : 1,
                               .spare_outputs = kScoredRowsPerStep});
  std::unique_ptr<const server::ServedModel> served(
      new server::ServedModel{.name = invocation.text("model-name").value_or(default_name(operand)),
                              .answers_to_any_name = !invocation.has("model-name"),
                              .context_tokens = context,
                              .id_count = program->vocabulary_size(),
                              .vocabulary = std::move(vocabulary)});
  return {std::move(served), std::make_unique<engine::Engine>(std::move(program), std::move(drafter))};
}

sdk::Status serve(const Invocation& invocation) {
  const LoadOptions options = load_options(invocation);
  const uint32_t parallel = invocation.count("parallel", 1, 256).value_or(4);
  const size_t max_generations = parallel + invocation.count("queue", 0, 10'000).value_or(128);
  const server::HttpSettings settings{
      .host = invocation.text("host").value_or("127.0.0.1"),
      .port = static_cast<uint16_t>(invocation.count("port", 0, UINT16_MAX).value_or(8080)),
      .max_body_bytes = invocation.count("max-body", 1, 1 << 30).value_or(8 << 20),
      .idle_time = std::chrono::seconds(invocation.count("idle-timeout", 1, 86'400).value_or(30)),
      .max_connections = max_generations + kSpareConnections};
  std::vector<std::string> hosts = invocation.texts("allow-host");
  hosts.push_back(settings.host);
  const server::Access access(read_keys(invocation), invocation.texts("allow-origin"), std::move(hosts));

  server::Service service(access, invocation.registry(), max_generations);
  server::HttpServer http(settings, service);
  sdk::inform("listening on ", http.url());
  if (!http.is_on_loopback() && !access.has_key()) {
    sdk::warn("whoever can reach this address can use the model; --api-key prevents that");
  }

  Loaded loaded = load(invocation, options, parallel);
  const server::ServedModel& served = *loaded.model;
  auto owned_scheduler = std::make_unique<server::Scheduler>(std::move(loaded.engine));
  owned_scheduler->run_in_background(http.drainer());
  const server::Scheduler& scheduler = *owned_scheduler;
  http.drain_on_signal();
  service.start(std::move(loaded.model), std::move(owned_scheduler));
  sdk::inform("ready: ", served.name, ", ", parallel, " replies at once, each with a context of ",
              served.context_tokens, " tokens");
  const int signal_number = http.wait();
  if (const std::optional<sdk::Error> failure = scheduler.status().failure) throw sdk::Error(*failure);
  // A service manager takes SIGTERM for an orderly stop, but a shell's loop ends only if the signal shows.
  if (signal_number == SIGINT || signal_number == SIGHUP) end_by_signal(signal_number);
  return sdk::Status::kOk;
}

const Registration kServe([] {
  return Command{
      "serve",
      {"MODEL"},
      "Serve OpenAI's API and a chat page over HTTP",
      Options{
          {"host", "ADDRESS", "listen here (127.0.0.1)"},
          {"port", "N", "0 picks a free one (8080)"},
          {"parallel", "N", "replies that are generated at once, each with its own context (4)"},
          {"queue", "N", "further requests that may wait; the rest get 429 (128)"},
          {"api-key", "KEY",
           "require this bearer token (APRHOST_API_KEY, which other users cannot see); repeatable", true},
          {"admin-key", "KEY", "the bearer token that may swap the backend (APRHOST_ADMIN_KEY)"},
          {"allow-origin", "ORIGIN", "let web pages from here use the server; * for all; repeatable", true},
          {"allow-host", "NAME", "answer to this DNS name without a key; * for all; repeatable", true},
          {"model-name", "NAME", "the model's id; requests for another then get 404"},
          {"max-body", "BYTES", "the largest request (8388608)"},
          {"idle-timeout", "SECONDS", "close a connection that is silent or stalls for this long (30)"},
          {"draft", "lookup|MODEL|off", "guess ahead while only one reply is under way (off)"}} +
          compute_options() + model_options(),
      {"aprhost serve hf://HuggingFaceTB/SmolLM2-135M-Instruct",
       "APRHOST_API_KEY=secret aprhost serve model.gguf --host 0.0.0.0 --parallel 8 --context 4096"},
      serve};
});

}  // namespace
}  // namespace aprhost::app

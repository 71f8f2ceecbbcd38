#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <sstream>

#include "apps/cli/options/compute.hpp"
#include "apps/cli/options/model_argument.hpp"
#include "apps/cli/signals.hpp"
#include "apps/server/service.hpp"
#include "apps/server/unblocked_log.hpp"
#include "aprhost/sdk/log.hpp"
#include "libs/chat/template_check.hpp"
#include "libs/hub/reference.hpp"
#include "libs/runtime/sizes.hpp"

namespace aprhost::app {
namespace {

// Beside those of accepted requests: for idle clients, health checks and refusals.
constexpr size_t kSpareConnections = 512;
constexpr uint32_t kUsualParallel = 16;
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

std::chrono::milliseconds read_duration(const Invocation& invocation, std::string_view option,
                                        double seconds) {
  return std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::duration<double>(invocation.number(option, 0, 86'400).value_or(seconds)));
}

server::HttpSettings read_http_settings(const Invocation& invocation, size_t max_generations) {
  const std::string max_unsent = invocation.text("max-unsent").value_or("256MiB");
  return {
      .host = invocation.text("host").value_or("127.0.0.1"),
      .port = static_cast<uint16_t>(invocation.count("port", 0, UINT16_MAX).value_or(8080)),
      .max_body_bytes = invocation.count("max-body", 1, 1 << 30).value_or(8 << 20),
      .idle_time = std::chrono::seconds(invocation.count("idle-timeout", 1, 86'400).value_or(30)),
      .max_connections = max_generations + kSpareConnections,
      .max_unsent_bytes = sdk::with_subject("--max-unsent", [&] { return runtime::parse_size(max_unsent); }),
      .ping_interval = read_duration(invocation, "sse-ping-interval", 15),
      .drain_time = read_duration(invocation, "drain-timeout", 25)};
}

std::unique_ptr<server::ServedModel> load_served_model(const Invocation& invocation,
                                                       const runtime::RunOptions& options) {
  const runtime::Model model = load_model(invocation);
  // A fault in these would otherwise show only in the answer to a client.
  model.network();
  chat::require_sound_templates(model.vocabulary());
  model.own_sampling();
  return std::unique_ptr<server::ServedModel>(new server::ServedModel{
      .name = invocation.text("model-name").value_or(default_name(invocation.operands()[0])),
      .answers_to_any_name = !invocation.has("model-name"),
      .runner = {model, options}});
}

sdk::Status serve(const Invocation& invocation) {
  server::unblock_log();
  runtime::RunOptions options = run_options(invocation);
  options.sequence_count = invocation.count("parallel", 1, 256).value_or(kUsualParallel);
  options.scores_prompts = true;
  const size_t max_generations = options.sequence_count + invocation.count("queue", 0, 10'000).value_or(128);
  const server::HttpSettings settings = read_http_settings(invocation, max_generations);
  std::vector<std::string> hosts = invocation.texts("allow-host");
  hosts.push_back(settings.host);
  const server::Access access(read_keys(invocation), invocation.texts("allow-origin"), std::move(hosts));

  server::Service service(access, max_generations, settings.max_body_bytes);
  server::HttpServer http(settings, service);
  sdk::inform("listening on ", http.url());
  if (!http.is_on_loopback() && !access.has_key()) {
    sdk::warn("whoever can reach this address can use the model; --api-key prevents that");
  }

  std::unique_ptr<server::ServedModel> loaded = load_served_model(invocation, options);
  server::ServedModel& served = *loaded;
  served.runner.run_in_background(http.drainer());
  http.drain_on_signal();
  service.start(std::move(loaded));
  sdk::inform("ready: ", served.name, ", up to ", options.sequence_count,
              " replies at once, with a context of ", served.runner.context_tokens(), " tokens");
  const int signal_number = http.wait();
  if (const std::optional<sdk::Error> failure = served.runner.status().failure) throw sdk::Error(*failure);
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
          {"parallel", "N", "replies that are generated at once, as far as the cache has room (16)"},
          {"queue", "N", "further requests that may wait; the rest get 429 (128)"},
          {"api-key", "KEY",
           "require this bearer token (APRHOST_API_KEY, which other users cannot see); repeatable", true},
          {"admin-key", "KEY", "the bearer token that may swap the backend (APRHOST_ADMIN_KEY)"},
          {"allow-origin", "ORIGIN", "let web pages from here use the server; * for all; repeatable", true},
          {"allow-host", "NAME", "answer to this DNS name without a key; * for all; repeatable", true},
          {"model-name", "NAME", "the model's id; requests for another then get 404"},
          {"max-body", "BYTES", "the largest request (8388608)"},
          {"idle-timeout", "SECONDS", "close a connection that is silent or stalls for this long (30)"},
          {"max-unsent", "SIZE", "memory for responses that clients have not read yet (256MiB)"},
          {"sse-ping-interval", "SECONDS",
           "send a comment when a stream is silent for this long; 0 for never (15)"},
          {"drain-timeout", "SECONDS", "how long requests may go on after SIGTERM (25)"},
          {"draft", "lookup|MODEL|off", "guess ahead while only one reply is under way (off)"}} +
          compute_options() + cache_options() + model_options(),
      {"aprhost serve hf://HuggingFaceTB/SmolLM2-135M-Instruct",
       "APRHOST_API_KEY=secret aprhost serve model.gguf --host 0.0.0.0 --cache-size 8GB"},
      serve};
});

}  // namespace
}  // namespace aprhost::app

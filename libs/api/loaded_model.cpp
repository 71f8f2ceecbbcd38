#include "libs/api/loaded_model.hpp"

#include <mutex>
#include <utility>

#include "aprhost/sdk/text.hpp"
#include "core/host.hpp"
#include "core/plugin_folders.hpp"
#include "libs/runtime/opening.hpp"

namespace aprhost {
namespace {

constexpr uint32_t kDefaultContextTokens = 8192;
constexpr uint32_t kMaxSequences = 256;

void silence_by_default() {
  static std::once_flag once;
  std::call_once(once, [] { core::redirect_log({}); });
}

runtime::Runner make_runner(const core::Registry& registry, const std::string& name,
                            const LoadOptions& options) {
  if (options.sequence_count < 1 || options.sequence_count > kMaxSequences) {
    throw runtime::BadField(
        "sequence_count", sdk::concat("must be from 1 to ", kMaxSequences, ", not ", options.sequence_count));
  }
  const uint32_t weights = sdk::with_subject(
      "weights", [&] { return engine::parse_weights(options.weights.empty() ? "auto" : options.weights); });
  const auto template_path =
      options.chat_template.empty() ? std::nullopt : std::optional(options.chat_template);
  const runtime::Model model(
      registry,
      runtime::open_file(registry, name,
                         {.local = {.manifest = options.manifest, .no_lora = options.no_lora}},
                         template_path),
      {.manifest = options.manifest, .quantize = options.quantize, .context_tokens = options.context_tokens});
  const bool is_sized = options.context_tokens != 0 || options.cache_bytes != 0;
  return {model,
          {.backend = {.name = sdk::lower_case(options.backend),
                       .gpu_only = options.gpu_only,
                       .thread_count = options.thread_count,
                       .reproducible = options.reproducible,
                       .weights = weights},
           .sequence_count = options.sequence_count,
           .cache_bytes = options.cache_bytes,
           .most_tokens = is_sized ? UINT32_MAX : kDefaultContextTokens,
           .draft = options.draft,
           .open_draft = [&](const std::string& draft) {
             return runtime::open_file(registry, draft, {.local = {.no_lora = options.no_lora}});
           }}};
}

}  // namespace

void set_log(std::function<void(bool is_warning, std::string_view message)> receive) {
  silence_by_default();
  core::redirect_log(std::move(receive));
}

namespace api {

std::unique_ptr<const core::Registry> find_plugins(const std::vector<std::string>& added_folders) {
  silence_by_default();
  return std::make_unique<core::Registry>(core::SearchPath{core::default_plugin_folders(), added_folders});
}

LoadedModel::LoadedModel(const std::string& name, const LoadOptions& options)
    : registry_(find_plugins(options.plugin_folders)), runner_(make_runner(*registry_, name, options)) {}

runtime::Plan LoadedModel::prepare(runtime::Request request) const {
  using Limit = runtime::ContextOverflow::Limit;
  try {
    return runner_.prepare(std::move(request));
  } catch (const runtime::ContextOverflow& overflow) {
    runtime::ContextOverflow::Figures figures = overflow.figures;
    const Limit limit = std::exchange(figures.limit, Limit::kModel);
    if (limit == Limit::kModel) throw;
    sdk::fail(overflow.status(), runtime::ContextOverflow(figures).what(), "; a larger ",
              limit == Limit::kCacheBudget ? "cache_bytes or " : "", "context_tokens allows more");
  }
}

std::vector<Token> LoadedModel::tokenize(std::string_view text, bool parse_special) const {
  const core::Origin origin = parse_special ? core::Origin::kTemplate : core::Origin::kMessage;
  return runtime::render(model(), {.input = runtime::PlainText{std::string(text), origin}}).tokens;
}

}  // namespace api
}  // namespace aprhost

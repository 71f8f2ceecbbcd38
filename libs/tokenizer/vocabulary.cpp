#include "libs/tokenizer/vocabulary.hpp"

#include "core/checker.hpp"
#include "libs/tokenizer/export.hpp"
#include "libs/tokenizer/reading.hpp"

namespace aprhost::tokenizer {

Vocabulary Vocabulary::load(const core::Registry& registry, const core::ModelFile& file,
                            const NetworkFacts& network, const std::optional<std::string>& manifest_path) {
  Reading reading = Reading::of(file, network, manifest_path);
  const auto shared = std::make_shared<const Definition>(std::move(reading.definition));
  return sdk::with_subject(file.path, [&] {
    const core::Permit permit = core::Checker(registry, reading.manifest).permit();
    const core::Tokenizer opened(permit, {shared, &shared->description});
    replay_probes(file.container, opened);
    return Vocabulary{opened,
                      reading.manifest.fingerprint,
                      shared->chat_templates,
                      shared->special_tokens,
                      shared->stop_tokens,
                      shared};
  });
}

}  // namespace aprhost::tokenizer

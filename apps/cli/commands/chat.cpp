#include "apps/cli/options/compute.hpp"
#include "apps/cli/options/generation.hpp"
#include "apps/cli/options/model_argument.hpp"
#include "apps/cli/options/prompt.hpp"
#include "apps/cli/terminal/session.hpp"

namespace aprhost::app {
namespace {

const Registration kChat([] {
  return Command{"chat",
                 {"MODEL"},
                 "Talk with a model; /help lists the commands",
                 system_options() + messages_options() + generation_options() + compute_options() +
                     cache_options() + model_options(),
                 {"aprhost chat HuggingFaceTB/SmolLM2-135M-Instruct",
                  "aprhost chat model.gguf --messages saved.json --temperature 0.7"},
                 converse};
});

}  // namespace
}  // namespace aprhost::app

#include "apps/cli/command.hpp"
#include "apps/cli/io.hpp"
#include "apps/cli/terminal/progress.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "libs/hub/fetch.hpp"
#include "libs/hub/judgement.hpp"

namespace aprhost::app {
namespace {

sdk::Status pull(const Invocation& invocation) {
  const hub::Reference reference = hub::Reference::parse(invocation.operands()[0]);
  const hub::Settings settings = hub::Settings::from_environment();
  ProgressBar bar(settings.progress_bars);
  // The files may be wanted for inspecting, for copying or for another tool.
  const auto judge = [&](hub::Preview& preview) {
    if (!hub::is_long_download(preview)) return;
    if (const auto obstacle = hub::find_obstacle(invocation.registry(), preview))
      sdk::warn("aprhost cannot run this model, but downloads it all the same: ", *obstacle);
  };
  const hub::Fetched fetched = hub::fetch(settings, reference,
                                          {.weights = !invocation.has("no-weights"),
                                           .refresh = true,
                                           .needs_template = false,
                                           .progress = std::bind_front(&ProgressBar::update, &bar),
                                           .judge = judge});
  if (invocation.has("json")) {
    print_json({{"repository", reference.repository},
                {"revision", reference.revision},
                {"commit", fetched.commit},
                {"path", fetched.path},
                {"files", fetched.files},
                {"downloaded", fetched.downloaded}});
  } else {
    sdk::inform(reference.repository, " at ", fetched.commit.substr(0, 7), ": ", fetched.downloaded.size(),
                " downloaded, ", fetched.files.size() - fetched.downloaded.size(), " already cached");
    print(fetched.path + '\n');
  }
  return sdk::Status::kOk;
}

const Registration kPull([] {
  return Command{.name = "pull",
                 .operands = {"REF"},
                 .summary = "Download a model from the Hugging Face hub, or update and check the cached one",
                 .options = {{"no-weights", "",
                              "only the tokenizer and settings, unless they are inside the weights' file"},
                             {"json", "", "print the commit, path and files as JSON"}},
                 .examples = {"aprhost pull HuggingFaceTB/SmolLM2-135M-Instruct",
                              "aprhost pull Qwen/Qwen2.5-0.5B-Instruct-GGUF:Q8_0"},
                 .run = pull};
});

}  // namespace
}  // namespace aprhost::app

#include "apps/command.hpp"
#include "apps/io.hpp"
#include "apps/progress.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "libs/hub/fetch.hpp"

namespace aprhost::app {
namespace {

sdk::Status pull(const Invocation& invocation) {
  const hub::Reference reference = hub::Reference::parse(invocation.operands()[0]);
  const hub::Settings settings = hub::Settings::from_environment();
  ProgressBar bar(settings.progress_bars);
  const hub::Fetched fetched = hub::fetch(settings, reference,
                                          {.weights = !invocation.has("no-weights"),
                                           .refresh = true,
                                           .progress = std::bind_front(&ProgressBar::update, &bar)});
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

const Registration kRegistration([] {
  return Command{.name = "pull",
                 .operands = {"REF"},
                 .summary = "Download a model from the Hugging Face hub, or update and check the cached one",
                 .options = {{"no-weights", "",
                              "only the tokenizer and settings, unless they are inside the weights' file"},
                             {"json", "", "print the commit, path and files as JSON"}},
                 .examples = {"aprhost pull hf://HuggingFaceTB/SmolLM2-135M-Instruct",
                              "aprhost pull hf://Qwen/Qwen2.5-0.5B-Instruct-GGUF:Q8_0"},
                 .run = pull};
});

}  // namespace
}  // namespace aprhost::app

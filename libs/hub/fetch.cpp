#include "libs/hub/fetch.hpp"

#include <algorithm>
#include <filesystem>

#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/model_files.hpp"
#include "libs/hub/cached.hpp"
#include "libs/hub/download.hpp"
#include "libs/hub/selection.hpp"

namespace aprhost::hub {
namespace {

using sdk::fail;
using sdk::Status;

// The user has said that the cache is all there is, as transformers also takes it.
Fetched fetch_offline(const Settings& settings, const Cached& cached) {
  constexpr std::string_view kOffline = "offline mode is on (--offline or HF_HUB_OFFLINE), and the cache ";
  if (!cached.model) {
    fail(Status::kNetworkError, kOffline, "in ", settings.cache, " lacks ",
         cached.missing.empty() ? "this model" : sdk::join(cached.missing));
  }
  if (cached.may_lack_template) {
    fail(Status::kNetworkError, kOffline,
         "has no chat template, nor a record that the repository has no chat_template.jinja; go online once, "
         "give --chat-template FILE, or, to use the files as they are, name ",
         cached.model->path);
  }
  if (!cached.uncertain.empty()) {
    sdk::warn("using the cached files without asking whether the repository also has ",
              sdk::join(cached.uncertain), " (offline mode)");
  }
  return *cached.model;
}

Fetched fetch_repository(const Settings& settings, const Reference& reference, const FetchOptions& options) {
  const Cache cache(settings.cache, reference.repository);
  if (options.refresh) {
    if (!settings.offline) return download(settings, cache, reference, options);
    fail(Status::kNetworkError,
         "offline mode is on (HF_HUB_OFFLINE), so the model can be neither updated nor checked");
  }
  if (settings.offline) return fetch_offline(settings, look_in(cache, reference, options));
  Cached cached = look_in(cache, reference, {.weights = options.weights, .adapter = options.adapter});
  if (cached.model && cached.uncertain.empty()) return *cached.model;
  try {
    return download(settings, cache, reference, options);
  } catch (const sdk::Error& error) {
    // What the hub said before it failed may have shown that a file is missing.
    cached = look_in(cache, reference, options);
    if (!cached.model || (error.status() != Status::kNetworkError && error.status() != Status::kNotOnHub))
      throw;
    // The repository may have the weights in another form too, but these are whole.
    const auto is_weights = [](const std::string& name) {
      return name.find(".safetensors") != std::string::npos;
    };
    if (std::ranges::all_of(cached.uncertain, is_weights)) return *cached.model;
    fail(error.status(), error.what(), "; the cache does not say whether the model also has ",
         sdk::join(cached.uncertain), ", and --offline does without asking");
  }
}

// The card only names the model and its licence, so the model does without it if it must.
void fetch_card(const Settings& settings, const Reference& reference, const Fetched& fetched) {
  const Cache cache(settings.cache, reference.repository);
  const std::string name = "README.md";
  const auto listing = cache.listing(fetched.commit);
  if (listing ? !listing->contains(name) : cache.is_known_absent(fetched.commit, name)) return;
  try {
    fetch_repository(settings, {.repository = reference.repository, .revision = fetched.commit, .file = name},
                     {});
  } catch (const sdk::Error& error) {
    if (error.status() != Status::kNotOnHub) sdk::warn("doing without the model card: ", error.what());
  }
}

// Another tool may have stored a folder's index without the shards, and then the folder does not open. Its
// vocabulary stands for it without the weights.
void avoid_index(Fetched& fetched) {
  std::error_code absent;
  if (!std::filesystem::exists(fetched.path + "/model.safetensors.index.json", absent)) return;
  for (const std::string& name : fetched.files) {
    const std::string file = name.substr(name.rfind('/') + 1);
    if (!sdk::is_vocabulary_file(file)) continue;
    fetched.path += '/' + file;
    return;
  }
}

}  // namespace

Fetched fetch(const Settings& settings, const Reference& reference, const FetchOptions& options) {
  Fetched fetched = sdk::with_subject("hf://" + reference.repository,
                                      [&] { return fetch_repository(settings, reference, options); });
  if (!options.weights) avoid_index(fetched);
  // A GGUF file has its own.
  if (options.card && !fetched.path.ends_with(".gguf")) fetch_card(settings, reference, fetched);
  return fetched;
}

}  // namespace aprhost::hub

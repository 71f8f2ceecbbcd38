#include "libs/hub/download.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <thread>

#include "aprhost/sdk/log.hpp"
#include "libs/hub/blob.hpp"
#include "libs/hub/digest.hpp"
#include "libs/hub/preview.hpp"
#include "libs/hub/selection.hpp"
#include "libs/hub/templates.hpp"

namespace aprhost::hub {
namespace {

using sdk::fail;
using sdk::Status;

// Of one commit.
class Download {
 public:
  Download(Remote& remote, const Cache& cache, std::string commit, const FetchOptions& options, bool symlinks)
      : remote_(remote), cache_(cache), commit_(std::move(commit)), options_(options), symlinks_(symlinks) {}

  Fetched run(const Reference& reference) {
    const Catalog offered = catalog();
    Selection selection = select_files(reference, options_.weights, offered);
    if (doubts_template(selection)) {
      std::this_thread::sleep_for(std::chrono::seconds(1));
      std::erase_if(answers_, [](const auto& answer) { return answer.second.is_bare_404(); });
      selection = select_files(reference, options_.weights, offered);
    }
    // A missing shard should show before the others have taken an hour.
    for (const std::string& name : selection.files) require(name);
    require_clear_answers();
    if (doubts_template(selection)) require_base_model(reference.repository, selection);
    look_ahead(selection);
    for (const std::string& name : selection.files) store(name);
    // The snapshot and then the revision change last, so an interrupted run spoils nothing that worked.
    for (const std::string& name : selection.files) publish(name);
    carry_over(reference.revision);
    for (const auto& answer : answers_) {
      if (answer.second.known_absent) cache_.record_absent(commit_, answer.first);
      if (answer.second.file) cache_.forget_absence(commit_, answer.first);
    }
    cache_.record_commit(reference.revision, commit_);
    return {cache_.file_path(commit_, selection.model), commit_, selection.files, downloaded_};
  }

 private:
  Catalog catalog() {
    Catalog catalog{.open = [this](const std::string& name) { return store(name); }};
    if (auto names = remote_.list(commit_)) {
      cache_.record_listing(commit_, *names);
      catalog.names = std::move(*names);
    } else {
      catalog.probe = [this](const std::string& name) { return find(name).has_value(); };
    }
    return catalog;
  }

  const std::optional<RemoteFile>& find(const std::string& name) {
    if (!answers_.contains(name)) {
      answers_.emplace(name, remote_.find(commit_, name));
      if (answers_[name].is_bare_404()) answers_[name] = remote_.find(commit_, name);  // It may pass.
    }
    return answers_[name].file;
  }

  const RemoteFile& require(const std::string& name) {
    const std::optional<RemoteFile>& file = find(name);
    if (!file) fail(Status::kNotOnHub, "the model needs the file '", name, "', which the hub does not have");
    if (file->commit != commit_) {
      fail(Status::kNetworkError, "asked for ", name, " at commit ", commit_,
           ", the hub answered with commit ", file->commit, "; try again");
    }
    return *file;
  }

  // A bare 404 is some mirrors' only way to say that a file is absent. From a hub that has another, it is a
  // fault on the way.
  void require_clear_answers() const {
    if (std::ranges::none_of(answers_, [](const auto& answer) { return answer.second.known_absent; })) return;
    for (const auto& [name, answer] : answers_) {
      if (!answer.is_bare_404()) continue;
      fail(Status::kNetworkError, "the answer about ", name,
           " was HTTP 404, but not the hub's word that there is no such file; try again");
    }
  }

  Catalog contents_of(const Selection& selection) {
    return {.names = {selection.files.begin(), selection.files.end()},
            .open = [this](const std::string& name) { return store(name); }};
  }

  // Whether the model would have no chat template, and only a bare 404 says so.
  bool doubts_template(const Selection& selection) {
    const auto is_doubtful = [&](std::string_view file) {
      const auto answer = answers_.find(sdk::concat(selection.folder, file));
      return answer != answers_.end() && answer->second.is_bare_404();
    };
    if (!options_.needs_template || std::ranges::any_of(selection.files, is_template_file) ||
        std::ranges::none_of(std::array{kUsualTemplateFile, kTokenizerConfigFile}, is_doubtful)) {
      return false;
    }
    const Catalog stored{.names = cache_.stored_files(commit_),
                         .open = [&](const std::string& name) { return cache_.file_path(commit_, name); }};
    return !has_usual_template(stored, selection.folder) &&
           !has_usual_template(contents_of(selection), selection.folder);
  }

  void require_base_model(const std::string& repository, const Selection& selection) {
    if (is_made_for_chats(repository, contents_of(selection), selection.folder)) {
      fail(Status::kNetworkError, "this model is made for chats, but the answer about its ",
           kUsualTemplateFile,
           " was HTTP 404, not the hub's word that it has none; try again, or give --chat-template FILE or "
           "--raw");
    }
    sdk::inform("the mirror has no chat template for ", repository, ", so it is taken for a base model");
  }

  // Where the cache has the file's content, unhashed; empty if nowhere.
  std::string cached_path(const RemoteFile& file) const {
    for (const std::string& path :
         {cache_.file_path(commit_, file.name), cache_.blob_path(blob_name(file))}) {
      if (holds(path, file, false, options_.progress)) return path;
    }
    return "";
  }

  // Finds out what would make the download of the weights a waste.
  void look_ahead(const Selection& selection) {
    std::map<std::string, std::string> stored;
    std::vector<RemoteFile> missing;
    for (const std::string& name : selection.files) {
      if (!is_weight_file(name) || is_adapter_file(name)) continue;
      if (std::string path = cached_path(require(name)); !path.empty()) {
        stored[name] = std::move(path);
      } else {
        missing.push_back(require(name));
      }
    }
    if (missing.empty()) return;
    for (const std::string& name : selection.files) {
      if (name == selection.folder + "config.json" || name.ends_with(".index.json"))
        stored[name] = store(name);
    }
    if (options_.judge) {
      Preview preview(remote_, selection, std::move(stored), missing);
      options_.judge(preview);
    }
    warn_of_full_disk(missing);
  }

  // Only a warning, since a file system may compress, grow, or misstate its room.
  void warn_of_full_disk(const std::vector<RemoteFile>& files) const {
    uint64_t needed = 0;
    std::error_code error;
    for (const RemoteFile& file : files) {
      const uint64_t done = std::filesystem::file_size(partial_path(cache_, file), error);
      needed += file.size.value_or(0) - (error ? 0 : std::min(done, file.size.value_or(0)));
    }
    cache_.prepare();
    const uint64_t room = std::filesystem::space(cache_.blob_path(""), error).available;
    if (!error && needed > room) {
      sdk::warn("the download needs ", needed >> 20, " MiB, but the disk has ", room >> 20,
                " MiB free; HF_HUB_CACHE moves the cache");
    }
  }

  // The path of the file's content.
  std::string store(const std::string& name) {
    if (paths_.contains(name)) return paths_[name];
    const RemoteFile& file = require(name);
    const std::string in_place = cache_.file_path(commit_, name);
    if (holds(in_place, file, options_.refresh, options_.progress)) return paths_[name] = in_place;
    const auto store_it = [&] {
      return store_blob(remote_, cache_, file, options_.refresh, options_.progress);
    };
    if (sdk::with_subject(name, store_it)) downloaded_.push_back(name);
    return paths_[name] = cache_.blob_path(blob_name(file));
  }

  bool link(const RemoteFile& file) const {
    return symlinks_ && cache_.link(commit_, file.name, blob_name(file));
  }

  // Without links the snapshot holds the file itself, as huggingface_hub's does.
  void publish(const std::string& name) {
    const std::string source = paths_[name];
    const std::string in_place = cache_.file_path(commit_, name);
    if (source == in_place || link(require(name))) return;
    // A blob that was there before may have links from other snapshots, and two files may share one.
    const auto sharers =
        std::ranges::count_if(paths_, [&](const auto& path) { return path.second == source; });
    cache_.put(commit_, name, source, /*move=*/sharers == 1 && std::ranges::count(downloaded_, name) != 0);
  }

  // Files that were not asked for this time must go on working offline once the revision has moved.
  void carry_over(const std::string& revision) {
    const std::optional<std::string> old = cache_.commit_of(revision);
    if (!old || *old == commit_) return;
    for (const std::string& name : cache_.stored_files(*old)) {
      if (paths_.contains(name) || !find(name)) continue;
      const RemoteFile& file = require(name);
      if (holds(cache_.blob_path(blob_name(file)), file, false, options_.progress) && link(file)) continue;
      const std::string copy = cache_.file_path(*old, name);
      if (has_strong_etag(file) && holds(copy, file, true, options_.progress)) {
        cache_.put(commit_, name, copy, /*move=*/false);
      } else {
        sdk::warn(name, " has changed on the hub; pull it again before using it offline");
      }
    }
  }

  Remote& remote_;
  const Cache& cache_;
  std::string commit_;
  const FetchOptions& options_;
  bool symlinks_;
  std::map<std::string, Answer> answers_;
  std::map<std::string, std::string> paths_;
  std::vector<std::string> downloaded_;
};

// The hub gives the commit with any file, so this looks for one that exists.
std::string current_commit(Remote& remote, const Reference& reference) {
  const std::string& revision = reference.revision;
  if (const auto file = remote.find(revision, reference.file.empty() ? "config.json" : reference.file).file) {
    return file->commit;
  }
  std::set<std::string> names = remote.list(revision).value_or(std::set<std::string>());
  if (names.empty()) {
    names = {".gitattributes", "README.md", "config.json", "model.safetensors", "tokenizer_config.json"};
  } else {
    names = {*names.begin()};
  }
  for (const std::string& name : names) {
    if (const auto file = remote.find(revision, name).file) return file->commit;
  }
  fail(Status::kNotOnHub, "the hub has nothing at revision '", revision, "' of this repository",
       reference.file.empty() ? "" : ", and no file ", reference.file, "; check the name");
}

}  // namespace

Fetched download(const Settings& settings, const Cache& cache, const Reference& reference,
                 const FetchOptions& options) {
  Remote remote(settings, reference.repository);
  const auto at = [&](const std::string& commit) {
    return Download(remote, cache, commit, options, settings.symlinks).run(reference);
  };
  // Staying at the cached commit keeps the files that are already there in use.
  if (const auto commit = cache.commit_of(reference.revision); commit && !options.refresh) {
    try {
      return at(*commit);
    } catch (const sdk::Error& error) {
      if (error.status() != Status::kNotOnHub) throw;
    }
  }
  return at(current_commit(remote, reference));
}

}  // namespace aprhost::hub

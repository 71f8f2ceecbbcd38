#include "apps/cli/terminal/saved_chat.hpp"

#include "apps/cli/io.hpp"
#include "apps/cli/signals.hpp"
#include "apps/cli/terminal/locked_file.hpp"
#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/file_draft.hpp"
#include "libs/openai/request_json.hpp"

namespace aprhost::app {

void SavedChat::adopt(const std::string& path, sdk::Json content) {
  std::error_code is_no_file;
  path_ = std::filesystem::canonical(path, is_no_file);
  content_ = std::move(content);
}

void SavedChat::require_unchanged(const std::string& path) const {
  if (std::error_code error; !std::filesystem::equivalent(path, path_, error))
    sdk::fail(sdk::Status::kCheckFailed, path, " exists; give another name");
  try {
    if (read_request(path_) == content_) return;
  } catch (const sdk::Error& error) {
    if (error.status() == sdk::Status::kIoError) throw;
  }
  sdk::fail(sdk::Status::kCheckFailed, path,
            " has changed since this chat read or wrote it, so it is not replaced; give another name");
}

void SavedChat::save(const std::string& path, const sdk::Json& conversation) {
  const CleanStop stop;
  sdk::FileDraft draft(path);
  draft.append(openai::dump_request(conversation) + '\n');
  const LockedFile file(path, 0666);
  if (!file.is_empty()) require_unchanged(path);
  draft.commit();
  adopt(path, conversation);
}

}  // namespace aprhost::app

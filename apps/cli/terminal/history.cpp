#include "apps/cli/terminal/history.hpp"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "apps/cli/signals.hpp"
#include "apps/cli/terminal/locked_file.hpp"
#include "aprhost/sdk/file_draft.hpp"
#include "aprhost/sdk/log.hpp"

namespace aprhost::app {
namespace {

namespace fs = std::filesystem;
using Entries = std::unique_ptr<::History, void (*)(::History*)>;

constexpr int kHistoryEntries = 1000;
constexpr std::string_view kFirstLine = "_HiStOrY_V2_\n";  // Of libedit's files.

// APRHOST_HISTORY, else in the user's folder for state. Empty for none, as when it leads to /dev/null.
std::string history_path() {
  const char* given = std::getenv("APRHOST_HISTORY");
  const char* state = std::getenv("XDG_STATE_HOME");
  const char* home = std::getenv("HOME");
  fs::path path;
  if (given != nullptr) {
    path = given;
  } else if (state != nullptr && *state == '/') {
    path = fs::path(state) / "aprhost/history";
  } else if (home != nullptr && *home != '\0') {
    path = fs::path(home) / ".local/state/aprhost/history";
  }
  std::error_code absent;
  return fs::is_other(path, absent) ? "" : path;
}

Entries make_entries() {
  Entries entries(::history_init(), ::history_end);
  if (!entries) throw std::bad_alloc();
  HistEvent event{};
  ::history(entries.get(), &event, H_SETSIZE, kHistoryEntries);
  ::history(entries.get(), &event, H_SETUNIQUE, 1);
  return entries;
}

// As a whole file. libedit writes only to a stream that has a descriptor.
std::string spell_entries(::History* entries) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(
      ::fdopen(::memfd_create("history", MFD_CLOEXEC), "w+"), std::fclose);
  HistEvent event{};
  if (!stream || ::history(entries, &event, H_SAVE_FP, stream.get()) < 0 || std::fflush(stream.get()) != 0)
    sdk::fail(sdk::Status::kIoError, "cannot write the history: ", std::generic_category().message(errno));
  std::string text(std::ftell(stream.get()), '\0');
  std::rewind(stream.get());
  text.resize(std::fread(text.data(), 1, text.size(), stream.get()));
  return text;
}

// Locked and private. A file that holds anything else is refused.
class HistoryFile : public LockedFile {
 public:
  explicit HistoryFile(const std::string& path) : LockedFile(path, 0600) {
    std::string start(kFirstLine.size(), '\0');
    if (::pread(descriptor(), start.data(), start.size(), 0) != 0 && start != kFirstLine)
      sdk::fail(sdk::Status::kCheckFailed, path, " is not a history file, so it is left as it is");
    require(::fchmod(descriptor(), 0600) == 0);
  }

  void append(::History* entries) const {
    const std::string text = spell_entries(entries).substr(is_empty() ? 0 : kFirstLine.size());
    require(::write(descriptor(), text.data(), text.size()) == std::ssize(text));
  }
};

// A file that the user named is announced when it is made. The usual one may be there unannounced, so a mark
// beside it records that it was.
void announce_history(const std::string& path, bool is_new) {
  const std::string mark = path + "-announced";
  const bool is_usual = std::getenv("APRHOST_HISTORY") == nullptr;
  if (std::error_code absent; !is_new && (!is_usual || fs::exists(mark, absent))) return;
  sdk::inform(
      "What you type is kept in ", path,
      ", which only you can read.\n'/clear history' erases it. To keep none, set APRHOST_HISTORY=''.");
  if (is_usual) std::ofstream(mark).close();
}

// Runs `use`, and gives the file up if that fails.
template <class Use>
void try_history_file(std::string& path, const Use& use) {
  if (path.empty()) return;
  try {
    use();
  } catch (const sdk::Error& error) {
    sdk::warn("what you type is not kept for later chats: ", error.what());
    path.clear();
  }
}

}  // namespace

TypedHistory::TypedHistory() : entries_(make_entries()), path_(history_path()) {
  try_history_file(path_, [&] {
    std::error_code error;  // Opening the file reports it.
    const bool is_new = !fs::exists(path_, error);
    const fs::path folder = fs::path(path_).parent_path();
    if (fs::create_directories(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
    const HistoryFile file(path_);
    announce_history(path_, is_new);
    HistEvent event{};
    if (::history(entries(), &event, H_LOAD, path_.c_str()) <= kHistoryEntries) return;
    const CleanStop stop;
    sdk::replace_file(path_, spell_entries(entries()));
  });
}

void TypedHistory::add(const std::string& turn) {
  HistEvent event{};
  if (::history(entries(), &event, H_ENTER, turn.c_str()) == 0) return;  // It repeats the last one.
  try_history_file(path_, [&] {
    const Entries one = make_entries();
    ::history(one.get(), &event, H_ENTER, turn.c_str());
    HistoryFile(path_).append(one.get());
  });
}

void TypedHistory::forget() {
  HistEvent event{};
  ::history(entries(), &event, H_CLEAR);
}

void erase_history_file() {
  const std::string path = history_path();
  if (std::error_code absent; !fs::exists(path, absent)) return;
  const HistoryFile file(path);
  file.require(::ftruncate(file.descriptor(), 0) == 0);
}

}  // namespace aprhost::app

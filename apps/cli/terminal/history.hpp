// What the user has typed, in this chat and in earlier ones.
#pragma once

#include <histedit.h>

#include <memory>
#include <string>

namespace aprhost::app {

// The file is private, and chats that run at once each append to it. If it cannot be used, a warning says so
// and the chat goes on.
class TypedHistory {
 public:
  // Reads the file, and says where it is if the user has not been told.
  TypedHistory();

  ::History* entries() const { return entries_.get(); }
  void add(const std::string& turn);
  // Only in memory.
  void forget();

 private:
  std::unique_ptr<::History, void (*)(::History*)> entries_;
  std::string path_;  // Empty if no file is kept.
};

// Throws if the file is there and cannot be emptied.
void erase_history_file();

}  // namespace aprhost::app

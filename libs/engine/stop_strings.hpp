// Ends a stream of text at the first stop string, none of which is ever let through.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace aprhost::engine {

class StopStrings {
 public:
  // Throws kBadArgument for an empty string.
  explicit StopStrings(std::vector<std::string> stops);

  // The text that is now safe to show. What might begin a stop string is held back.
  std::string push(std::string_view text);
  // What was held back, once no more text will come.
  std::string finish();
  bool stopped() const { return stopped_; }

 private:
  std::vector<std::string> stops_;
  std::string held_;
  bool stopped_ = false;
};

}  // namespace aprhost::engine

// From JSON as models write it to valid JSON, while it arrives. Valid JSON keeps its meaning.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "libs/chat/calls/cursor.hpp"
#include "libs/chat/calls/syntax.hpp"

namespace aprhost::chat {

// As the inside of a JSON string. `text` may end within a character.
std::string json_escaped(std::string_view text);

// Reads one value. It takes Python's literals, bare keys and strings, `=` for `:`, comments, raw control
// characters, unescaped quotes, and commas and brackets that are missing or to spare. What is still open at
// a marker or at the end of the reply is closed, unless the reply was cut.
class LooseJson {
 public:
  explicit LooseJson(const CallMarkers& markers) : markers_(markers) {}

  // The value is an object whose opening bracket has been passed, or was never written.
  void enter_object(char closer);
  // False once the value has ended.
  bool step(Cursor& at);

  // What it has written since the last time.
  std::string take() { return std::exchange(out_, {}); }
  // Whether the text was neither JSON nor a literal of Python or JavaScript.
  bool has_guessed() const { return has_guessed_; }

 private:
  enum class Phase : uint8_t { kKey, kColon, kValue, kString, kBare, kDone };

  struct Container {
    bool is_object;
    char closer;
    bool has_items = false;
  };

  bool in_object() const { return !open_.empty() && open_.back().is_object; }
  bool sees_marker(const Cursor& at) const { return at.sees(markers_.closer) || at.sees(markers_.opener); }

  void read_between(Cursor& at);
  void read_closer(Cursor& at);
  void read_key(Cursor& at);
  void read_value(Cursor& at);
  bool begin_string(Cursor& at);
  void read_string(Cursor& at);
  void read_escape(Cursor& at);
  void read_bare(Cursor& at);
  bool ends_string(Cursor after) const;
  bool lacks_closing_quote(Cursor at) const;
  bool ends_bare(Cursor at) const;

  void begin_item();
  void end_item();
  void end_string();
  void supply_value();
  void close();
  void close_all();

  CallMarkers markers_;
  Phase phase_ = Phase::kValue;
  std::vector<Container> open_;
  std::string out_;
  std::string gap_;   // White space and commas since the last item.
  std::string word_;  // Of kBare.
  bool in_comment_ = false;
  bool has_guessed_ = false;

  // Of kString.
  std::string_view quote_;
  bool quote_is_token_ = false;  // Then only that token closes it.
  bool is_key_ = false;
  bool has_inner_quotes_ = false;
};

struct MendedJson {
  std::string json;
  bool is_guessed;
};

// Empty unless all of the text is one value.
std::optional<MendedJson> mend_json(std::string_view text);

// A word in quotes of either kind. If there is none, the cursor stays.
std::optional<std::string_view> take_quoted_word(Cursor& at);
// A key, quoted or bare, with its `:` or `=` and the white space after that. Likewise.
std::optional<std::string_view> take_key(Cursor& at);

}  // namespace aprhost::chat

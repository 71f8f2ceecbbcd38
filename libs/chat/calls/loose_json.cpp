#include "libs/chat/calls/loose_json.hpp"

#include <algorithm>
#include <charconv>

#include "aprhost/sdk/json.hpp"

namespace aprhost::chat {
namespace {

constexpr size_t kMaxOpenContainers = sdk::kMaxJsonDepth - 8;
constexpr std::string_view kBareKeyEnds = "{}[](),:=<\"'\n";
constexpr std::string_view kPlainQuotes[] = {R"(""")", "'''", "\"", "'"};

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

// The JSON for a number, a boolean or null. Empty for any other word.
std::string_view scalar_json(std::string_view word) {
  word = without_trailing_space(word);
  if (word == "null" || word == "None") return "null";
  if (word == "true" || word == "True") return "true";
  if (word == "false" || word == "False") return "false";
  if (word.find_first_not_of("0123456789+-.eE") != std::string_view::npos) return "";
  // The library takes no integer that is too long for a double.
  const std::string_view digits = word.substr(word.starts_with('-') ? 1 : 0);
  const bool is_integer =
      !digits.empty() && digits[0] != '0' && digits.find_first_of("+-.eE") == std::string_view::npos;
  return is_integer || sdk::Json::accept(word) ? word : "";
}

std::optional<uint32_t> take_hex(Cursor& at, int digit_count) {
  uint32_t code = 0;
  for (int i = 0; i < digit_count; ++i) {
    const char letter = at.peek();
    uint32_t digit = 0;
    if (std::from_chars(&letter, &letter + 1, digit, 16).ec != std::errc()) return std::nullopt;
    code = code << 4 | digit;
    at.take();
  }
  return code;
}

bool sees_unquoted_value(Cursor at) {
  return at.sees_any("{[") || !scalar_json(at.take_until(",]}\n", kMaxWordBytes)).empty();
}

bool sees_key(Cursor at) {
  if (!at.sees_any("\"'")) return take_key(at).has_value();
  const size_t limit = at.offset() + kMaxWordBytes;
  for (const char quote = at.take(); !at.at_end() && at.offset() < limit;) {
    const char byte = at.take();
    if (byte == quote) return at.after_space().sees(":");
    if (byte == '\\' && !at.at_end()) at.take();
  }
  return false;
}

}  // namespace

std::string json_escaped(std::string_view text) {
  std::string out;
  for (const char byte : text) {
    if (static_cast<uint8_t>(byte) >= ' ' && byte != '"' && byte != '\\') {
      out += byte;
    } else {
      const std::string quoted = sdk::Json(std::string(1, byte)).dump();
      out.append(quoted, 1, quoted.size() - 2);
    }
  }
  return out;
}

std::optional<std::string_view> take_quoted_word(Cursor& at) {
  Cursor next = at;
  const char quote = next.peek();
  if (!next.skip_any("\"'")) return std::nullopt;
  const std::string_view word = next.take_until("\"'\\\n");
  if (!next.skip({&quote, 1})) return std::nullopt;
  at = next;
  return word;
}

std::optional<std::string_view> take_key(Cursor& at) {
  Cursor next = at;
  std::optional<std::string_view> key = take_quoted_word(next);
  if (!key) key = without_trailing_space(next.take_until(kBareKeyEnds, kMaxLookaheadBytes));
  next = next.after_space();
  if (key->empty() || !next.skip_any(":=")) return std::nullopt;
  at = next.after_space();
  return key;
}

std::optional<MendedJson> mend_json(std::string_view text) {
  const ReplyText whole{.bytes = std::string(text), .has_ended = true};
  Cursor at(whole);
  LooseJson json({});
  while (json.step(at)) continue;
  if (!at.after_space().at_end()) return std::nullopt;
  return MendedJson{json.take(), json.has_guessed()};
}

void LooseJson::enter_object(char closer) {
  out_ += '{';
  open_.push_back({true, closer});
  phase_ = Phase::kKey;
}

bool LooseJson::step(Cursor& at) {
  if (at.at_cut()) {
    out_ += word_;
    return false;
  }
  if (phase_ == Phase::kString) {
    read_string(at);
  } else if (phase_ == Phase::kBare) {
    read_bare(at);
  } else {
    read_between(at);
  }
  return phase_ != Phase::kDone;
}

void LooseJson::read_between(Cursor& at) {
  if (at.at_end() || sees_marker(at)) return close_all();
  if (in_comment_ && !at.sees("\n")) {
    at.take();
  } else if (is_space(at.peek())) {
    in_comment_ = false;
    gap_ += at.take();
  } else if (at.sees_any("}])")) {
    read_closer(at);
  } else if (at.sees(",")) {
    if (open_.empty()) return close_all();
    supply_value();
    gap_ += at.take();
  } else if (at.sees("// ")) {
    in_comment_ = true;
  } else if (phase_ == Phase::kKey) {
    read_key(at);
  } else if (phase_ == Phase::kColon) {
    has_guessed_ |= !at.skip_any(":=");
    out_ += ':';
    gap_.clear();
    phase_ = Phase::kValue;
  } else {
    read_value(at);
  }
}

// One that belongs to an outer container first closes the inner one.
void LooseJson::read_closer(Cursor& at) {
  if (open_.empty()) return close_all();
  const char closer = at.peek();
  const bool matches = open_.back().closer == closer;
  has_guessed_ |= !matches;
  if (matches || std::ranges::count(open_, closer, &Container::closer) == 0) at.take();
  close();
}

void LooseJson::read_key(Cursor& at) {
  if (begin_string(at)) return;
  // On a new line and without a comma, "Note: ..." is the text after a call that was not closed.
  const bool is_apart =
      open_.back().has_items && gap_.find(',') == std::string::npos && gap_.find('\n') != std::string::npos;
  const std::optional<std::string_view> key = is_apart ? std::nullopt : take_key(at);
  if (!key) {
    Cursor end = at;
    if (!is_apart) end.take_until(kBareKeyEnds, kMaxLookaheadBytes);
    end = end.after_space();
    if (!end.at_cut()) return close_all();
    at = end;
    return;
  }
  begin_item();
  out_ += '"' + json_escaped(*key) + "\":";
  gap_ = " ";
  phase_ = Phase::kValue;
}

void LooseJson::read_value(Cursor& at) {
  const bool is_in_member_list = !in_object() && open_.size() > 1 && open_[open_.size() - 2].is_object;
  if (is_in_member_list && at.sees("\"") && sees_key(at)) {
    const std::string gap = std::exchange(gap_, {});
    close();
    gap_ = gap;
    return;
  }
  if (begin_string(at)) return;
  const bool nests = at.sees_any("{[(");
  if (nests && open_.size() == kMaxOpenContainers) return close_all();
  begin_item();
  if (!nests) {
    phase_ = Phase::kBare;
  } else if (const char opener = at.take(); opener == '{') {
    enter_object('}');
  } else {
    out_ += '[';
    open_.push_back({false, opener == '[' ? ']' : ')'});
  }
}

bool LooseJson::begin_string(Cursor& at) {
  const auto* plain =
      std::ranges::find_if(kPlainQuotes, [&](std::string_view quote) { return at.sees(quote); });
  if (plain == std::end(kPlainQuotes) && !at.sees(markers_.quote)) return false;
  quote_ = plain == std::end(kPlainQuotes) ? markers_.quote : *plain;
  quote_is_token_ = quote_ == markers_.quote && at.skip_marker(quote_, true);
  if (!quote_is_token_) at.skip(quote_);
  begin_item();
  out_ += '"';
  is_key_ = phase_ == Phase::kKey;
  has_inner_quotes_ = false;
  phase_ = Phase::kString;
  return true;
}

void LooseJson::read_string(Cursor& at) {
  if (at.at_end() || lacks_closing_quote(at)) {
    has_guessed_ = true;
    return end_string();
  }
  if (Cursor after = at; after.skip_marker(quote_, quote_is_token_)) {
    if (ends_string(after)) {
      at = after;
      return end_string();
    }
    has_guessed_ = has_inner_quotes_ = true;
  }
  if (at.sees("\\") && quote_ != markers_.quote) return read_escape(at);
  out_ += json_escaped(std::string(1, at.take()));
}

void LooseJson::read_escape(Cursor& at) {
  Cursor next = at;
  next.take();
  const auto pass = [&](std::string_view json) {
    out_ += json;
    at = next;
  };
  const auto pass_as_written = [&] { pass(next.text_before().substr(at.offset())); };
  if (next.skip_any("\"\\/bfnrt")) return pass_as_written();
  if (next.skip("'")) return pass("'");
  if (quote_[0] == '\'' && next.skip("x") && take_hex(next, 2))
    return pass("\\u00" + std::string(next.text_before().substr(next.offset() - 2)));
  if (next.offset() == at.offset() + 1 && next.skip("u")) {
    if (const std::optional<uint32_t> unit = take_hex(next, 4)) {
      if ((*unit & 0xF800) != 0xD800) return pass_as_written();
      Cursor pair = next;
      const bool is_pair =
          *unit < 0xDC00 && pair.skip("\\u") && (take_hex(pair, 4).value_or(0) >> 10) == 0x37;
      if (!is_pair) return pass("\\ufffd");
      next = pair;
      return pass_as_written();
    }
  }
  // As in a path or a regular expression.
  at.take();
  out_ += "\\\\";
}

// A quote ends the string if JSON can go on after it. Otherwise the model forgot to escape it.
bool LooseJson::ends_string(Cursor after) const {
  if (is_key_ || open_.empty() || quote_.size() > 1) return true;
  Cursor next = after.after_space();
  if (next.at_end() || is_space(next.peek()) || sees_marker(next) || next.sees("// ")) return true;
  if (next.skip(",")) {
    next = next.after_space();
    if (!in_object() || next.at_end() || is_space(next.peek()) || next.sees_any(",}/")) return true;
    if (next.sees_any("\"'")) return !has_inner_quotes_ || sees_key(next);
    return next.sees(markers_.quote) || next.sees({&open_.back().closer, 1}) || sees_marker(next) ||
           sees_key(next);
  }
  if (next.skip("}") || next.skip({&open_.back().closer, 1})) return !has_inner_quotes_ || !next.sees(quote_);
  if (next.skip("]")) {
    while (next.offset() - after.offset() < kMaxWordBytes && next.skip_any("}] \n")) continue;
    return next.at_end() || sees_marker(next);
  }
  // The next item of an array, on its own line but without a comma.
  const bool is_on_next_line = next.text_before().find('\n', after.offset()) != std::string_view::npos;
  if (!in_object() && !has_inner_quotes_ && is_on_next_line && sees_unquoted_value(next)) return true;
  return next.offset() > after.offset() && next.sees_any("\"'") && (!in_object() || sees_key(next));
}

// The brackets and the marker that end the call, where a string of valid JSON cannot have them.
bool LooseJson::lacks_closing_quote(Cursor at) const {
  if (open_.empty() || markers_.closer.empty() || !at.sees({&open_.back().closer, 1})) return false;
  size_t closer_count = 0;
  while (closer_count <= open_.size() && at.skip_any("}]")) ++closer_count;
  // Without a marker for quotes, the arguments stand in one more object.
  if (closer_count != open_.size() + (markers_.quote.empty() ? 1 : 0)) return false;
  const bool has_raw_break = at.skip("\n") && markers_.quote.empty();
  if (!at.skip(markers_.closer)) return false;
  at = at.after_space();
  return at.at_stop() || (has_raw_break && at.sees(markers_.opener));
}

bool LooseJson::ends_bare(Cursor at) const {
  if (at.at_end() || at.sees_any("}]\n") || sees_marker(at)) return true;
  if (at.sees(")")) return !open_.empty() && open_.back().closer == ')';
  if (!at.sees_any(",<`\"/")) return false;
  if (word_.size() < kMaxLookaheadBytes && !scalar_json(word_).empty())
    return !at.sees_any("\"/") || is_space(word_.back());
  if (!at.skip(",")) return false;
  at = at.after_space();
  return !in_object() || at.at_end() || at.sees("}") || at.sees(markers_.quote) || sees_key(at);
}

void LooseJson::read_bare(Cursor& at) {
  // A string may have lost only its opening quote.
  const bool is_quoted = at.skip(markers_.quote);
  if (!is_quoted && !ends_bare(at)) {
    word_ += at.take();
    return;
  }
  const std::string_view scalar = is_quoted ? "" : scalar_json(word_);
  const std::string_view text = is_quoted ? word_ : without_trailing_space(word_);
  out_ += scalar.empty() ? '"' + json_escaped(text) + '"' : std::string(scalar);
  has_guessed_ |= scalar.empty();
  gap_ = word_.substr(text.size());
  word_.clear();
  end_item();
}

// The model's own spacing is kept where it is right.
void LooseJson::begin_item() {
  const bool is_terse = !markers_.quote.empty();
  if (open_.empty()) {
    gap_.clear();
  } else if (in_object() && phase_ == Phase::kValue) {
    if (is_terse) gap_ = " ";
  } else {
    const bool needs_comma = std::exchange(open_.back().has_items, true);
    if (is_terse || std::ranges::count(gap_, ',') != (needs_comma ? 1 : 0)) gap_ = needs_comma ? ", " : "";
  }
  out_ += std::exchange(gap_, {});
}

void LooseJson::end_item() {
  phase_ = open_.empty() ? Phase::kDone : (in_object() ? Phase::kKey : Phase::kValue);
}

void LooseJson::end_string() {
  out_ += '"';
  if (!is_key_) return end_item();
  phase_ = Phase::kColon;
}

// For a key that has none.
void LooseJson::supply_value() {
  if (!in_object() || phase_ == Phase::kKey) return;
  out_ += phase_ == Phase::kColon ? ": null" : " null";
  has_guessed_ = true;
  phase_ = Phase::kKey;
}

void LooseJson::close() {
  supply_value();
  if (markers_.quote.empty() && gap_.find(',') == std::string::npos) out_ += gap_;
  gap_.clear();
  out_ += in_object() ? '}' : ']';
  open_.pop_back();
  end_item();
}

void LooseJson::close_all() {
  has_guessed_ = true;
  gap_.clear();
  if (open_.empty()) out_ += "null";
  while (!open_.empty()) close();
  phase_ = Phase::kDone;
}

}  // namespace aprhost::chat

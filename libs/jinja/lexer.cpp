#include "libs/jinja/lexer.hpp"

#include <algorithm>
#include <charconv>

#include "libs/jinja/unicode.hpp"

namespace aprhost::jinja {
namespace {

using TokenType = Token::Type;
constexpr size_t kNone = std::string_view::npos;
constexpr size_t kMaxNameBytes = 256;  // Looking a name up counts as one step.
constexpr std::string_view kDigits = "0123456789";

// With \n for every line end, and without the last one.
std::string normalized(std::string_view source) {
  std::string out;
  for (size_t position = 0; position < source.size();) {
    const size_t begin = position;
    const char32_t character = read_character(source, position);
    if (character == 0xFFFD && position == begin + 1) {
      syntax_error(1 + std::count(out.begin(), out.end(), '\n'), "the text is not UTF-8");
    }
    if (character != '\r') {
      out += source.substr(begin, position - begin);
    } else if (!source.substr(position).starts_with('\n')) {
      out += '\n';
    }
  }
  if (out.ends_with('\n')) out.pop_back();
  return out;
}

std::string_view without_trailing_space(std::string_view text) {
  for (size_t end = text.size(); end > 0 && is_space(read_character_before(text, end));) {
    text = text.substr(0, end);
  }
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Token> run() && {
    while (position_ < source_.size()) {
      const size_t tag = find_tag();
      read_data(tag);
      if (tag == source_.size()) break;
      if (at(tag + 1) == '#') {
        skip_comment();
      } else if (const size_t end = end_of_word_tag(tag, "raw"); end != kNone) {
        read_raw(end);
      } else {
        read_tag();
      }
    }
    emit(TokenType::kEnd, "");
    return std::move(tokens_);
  }

 private:
  char at(size_t position) const { return position < source_.size() ? source_[position] : '\0'; }
  bool has_at(size_t position, std::string_view text) const {
    return position <= source_.size() && source_.substr(position).starts_with(text);
  }
  bool is_sign(size_t position) const { return at(position) == '-' || at(position) == '+'; }
  size_t after_opening(size_t tag) const { return tag + 2 + is_sign(tag + 2); }

  size_t after_space(size_t position) const {
    for (size_t next = position; next < source_.size() && is_space(read_character(source_, next));) {
      position = next;
    }
    return position;
  }

  void advance_to(size_t position) {
    line_ += std::count(source_.begin() + position_, source_.begin() + position, '\n');
    position_ = position;
  }

  void emit(TokenType type, std::string_view text) { tokens_.push_back({type, std::string(text), line_}); }

  size_t find_tag() const {
    for (size_t i = source_.find('{', position_); i != kNone; i = source_.find('{', i + 1)) {
      if (at(i + 1) == '{' || at(i + 1) == '%' || at(i + 1) == '#') return i;
    }
    return source_.size();
  }

  // The text up to the tag that opens at `tag`, less the whitespace which that tag removes.
  void read_data(size_t tag) {
    std::string_view text = source_.substr(position_, tag - position_);
    if (at(tag + 2) == '-') {
      text = without_trailing_space(text);
    } else if (tag < source_.size() && at(tag + 1) != '{' && at(tag + 2) != '+') {
      const size_t line_start = text.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || position_ == 0 || at(position_ - 1) == '\n';
      if (starts_line && without_trailing_space(text.substr(line_start)).empty())
        text = text.substr(0, line_start);
    }
    if (!text.empty()) emit(TokenType::kData, text);
    advance_to(tag);
  }

  // If a tag closes at `position` with `mark` and }: where the text goes on, past removed whitespace.
  size_t after_closing(size_t position, char mark) const {
    const size_t start = position + (at(position) == '-' || (at(position) == '+' && mark != '}'));
    if (at(start) != mark || at(start + 1) != '}') return kNone;
    if (at(position) == '-') return after_space(start + 2);
    return start + 2 + (mark != '}' && start == position && at(start + 2) == '\n');
  }

  // If {% word %} is at `tag`: where its closing starts.
  size_t end_of_word_tag(size_t tag, std::string_view word) const {
    if (!has_at(tag, "{%")) return kNone;
    const size_t start = after_space(after_opening(tag));
    if (!has_at(start, word)) return kNone;
    const size_t end = after_space(start + word.size());
    return after_closing(end, '%') != kNone ? end : kNone;
  }

  void skip_comment() {
    const size_t start = after_opening(position_);
    const size_t end = source_.find("#}", start);
    if (end == kNone) syntax_error(line_, "a comment is not closed");
    advance_to(after_closing(end - (end > start && is_sign(end - 1)), '#'));
  }

  void read_raw(size_t closing) {
    // This tag alone keeps the line end that follows it.
    advance_to(at(closing) == '%' ? closing + 2 : after_closing(closing, '%'));
    for (size_t tag = source_.find("{%", position_); tag != kNone; tag = source_.find("{%", tag + 1)) {
      if (const size_t end = end_of_word_tag(tag, "endraw"); end != kNone) {
        read_data(tag);
        return advance_to(after_closing(end, '%'));
      }
    }
    syntax_error(line_, "'raw' has no 'endraw'");
  }

  void read_tag() {
    const bool block = at(position_ + 1) == '%';
    const uint32_t first_line = line_;
    emit(block ? TokenType::kBlockBegin : TokenType::kOutputBegin, block ? "{%" : "{{");
    advance_to(after_opening(position_));
    for (int64_t open_brackets = 0;;) {
      advance_to(after_space(position_));
      if (position_ == source_.size()) syntax_error(first_line, "a tag is not closed");
      if (const size_t end = after_closing(position_, block ? '%' : '}');
          end != kNone && open_brackets <= 0) {
        emit(block ? TokenType::kBlockEnd : TokenType::kOutputEnd, block ? "%}" : "}}");
        return advance_to(end);
      }
      const char first = at(position_);
      open_brackets += (first == '(' || first == '[' || first == '{');
      open_brackets -= (first == ')' || first == ']' || first == '}');
      if (first == '"' || first == '\'') {
        read_string();
      } else if (kDigits.find(first) != kNone) {
        read_number();
      } else if (!read_name()) {
        read_operator();
      }
    }
  }

  void take(TokenType type, size_t end) {
    emit(type, source_.substr(position_, end - position_));
    advance_to(end);
  }

  bool read_name() {
    size_t end = position_;
    for (size_t next = end; next < source_.size(); end = next) {
      const char32_t character = read_character(source_, next);
      if (character != '_' && !is_letter(character) && !is_decimal(character)) break;
    }
    if (end == position_) return false;
    if (end - position_ > kMaxNameBytes)
      syntax_error(line_, "a name is longer than the limit of ", kMaxNameBytes, " bytes");
    take(TokenType::kName, end);
    return true;
  }

  void read_operator() {
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (has_at(position_, pair)) return take(TokenType::kOperator, position_ + 2);
    }
    size_t end = position_;
    const char32_t character = read_character(source_, end);
    if (std::u32string_view(U"+-*/%~[](){}<>=.:|,;").find(character) == kNone) {
      syntax_error(line_, "unexpected character '", utf8(character), "'");
    }
    take(TokenType::kOperator, end);
  }

  // Single underscores may stand between digits.
  size_t after_digits(size_t position, std::string_view digits = kDigits) const {
    const auto is_digit = [&](size_t i) { return digits.find(at(i)) != kNone; };
    while (is_digit(position)) position += at(position + 1) == '_' && is_digit(position + 2) ? 2 : 1;
    return position;
  }

  void read_number() {
    if (at(position_) == '0' && std::string_view("xXoObB").find(at(position_ + 1)) != kNone) {
      return take(TokenType::kInteger, after_digits(position_ + 2, "0123456789abcdefABCDEF"));
    }
    const size_t whole = after_digits(position_);
    size_t end = whole;
    // In `a.0.1` both are indexes.
    if (at(position_ - 1) != '.') {
      if (at(end) == '.' && after_digits(end + 1) > end + 1) end = after_digits(end + 1);
      const size_t exponent = end + 1 + is_sign(end + 1);
      if ((at(end) == 'e' || at(end) == 'E') && after_digits(exponent) > exponent)
        end = after_digits(exponent);
    }
    take(end == whole ? TokenType::kInteger : TokenType::kFloat, end);
  }

  void read_string() {
    std::string text;
    size_t position = position_ + 1;
    while (at(position) != at(position_)) {
      if (position >= source_.size()) syntax_error(line_, "a string is not closed");
      const char byte = source_[position++];
      text += byte == '\\' ? read_escape(position) : std::string(1, byte);
    }
    emit(TokenType::kString, text);
    advance_to(position + 1);
  }

  // `position` is after the backslash. An unknown escape keeps it.
  std::string read_escape(size_t& position) const {
    const char letter = at(position);
    if (const size_t i = std::string_view("\\'\"abfnrtv\n").find(letter); i != kNone) {
      ++position;
      return letter == '\n' ? "" : std::string(1, "\\'\"\a\b\f\n\r\t\v"[i]);
    }
    if (letter == 'N') syntax_error(line_, "the escape \\N is not implemented");
    if ((letter & 0x80) != 0)
      syntax_error(line_, "a backslash before a character beyond ASCII is not implemented");
    const size_t hex_count = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (hex_count == 0 && (letter < '0' || letter > '7')) return "\\";
    const std::string_view digits =
        hex_count > 0 ? source_.substr(position + 1, hex_count) : source_.substr(position, 3);
    uint32_t character = 0;
    const char* end =
        std::from_chars(digits.data(), digits.data() + digits.size(), character, hex_count > 0 ? 16 : 8).ptr;
    if (static_cast<size_t>(end - digits.data()) < hex_count || character > 0x10FFFF ||
        character >> 11 == 0x1B) {
      syntax_error(line_, "the escape \\", letter, digits, " is not a character");
    }
    position = end - source_.data();
    return utf8(character);
  }

  std::string_view source_;
  size_t position_ = 0;
  uint32_t line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) { return Lexer(normalized(source)).run(); }

}  // namespace aprhost::jinja

#include "aprhost/sdk/json.hpp"

#include <array>
#include <bit>
#include <vector>

#include "aprhost/sdk/cursor.hpp"
#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/exact_json.hpp"
#include "aprhost/sdk/python_json.hpp"

namespace aprhost::sdk {
namespace {

// A value takes up to 50 times its bytes in memory, so both are counted. The largest tokenizer.json in use
// has about a quarter of either.
constexpr size_t kMaxBytes = size_t{128} << 20;
constexpr size_t kMaxItems = size_t{1} << 23;
constexpr size_t kMaxKeys = size_t{1} << 20;  // Of one object, such as a vocabulary or a table of tensors.
// The library's error quotes all that lies since the last string or number, a line end or tab as 8 bytes.
constexpr size_t kMaxQuotedBytes = size_t{8} << 20;

// Counts before anything is built, so that a refusal takes no memory. The parser stops at the first error,
// and up to there it sees the same items and levels.
void check_limits(std::string_view text) {
  size_t item_count = 0;
  size_t depth = 0;
  size_t quoted_bytes = 0;
  std::array<size_t, kMaxJsonDepth + 1> key_counts{};  // By level.
  bool awaits_item = true;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == ' ' || c == '\n' || c == '\r' || c == '\t') {
      quoted_bytes += c == ' ' ? 1 : 8;
      if (quoted_bytes <= kMaxQuotedBytes) continue;
      fail(Status::kMalformed, "JSON has more than ", kMaxQuotedBytes / 8, " line ends and tabs, or ",
           kMaxQuotedBytes, " spaces, with no string or number between them");
    }
    if (c == '"' || (c >= '0' && c <= '9')) quoted_bytes = 0;
    if (c == ']' || c == '}') {
      if (depth == 0) return;
      key_counts[depth--] = 0;
    } else if (awaits_item && ++item_count > kMaxItems) {
      fail(Status::kMalformed, "JSON has more than ", kMaxItems, " keys and values");
    }
    const bool opens = c == '[' || c == '{';
    if (opens && ++depth > kMaxJsonDepth)
      fail(Status::kMalformed, "JSON is nested deeper than ", kMaxJsonDepth, " levels");
    if (c == ':' && ++key_counts[depth] > kMaxKeys)
      fail(Status::kMalformed, "a JSON object has more than ", kMaxKeys, " keys");
    awaits_item = opens || c == ',' || c == ':';
    if (c != '"') continue;
    for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\' ? 1 : 0;
  }
}

// The library's own builder searches an ordered object for every key that it adds, which is quadratic.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  Builder(Json& result, bool keeps_digits) : result_(result), keeps_digits_(keeps_digits) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(binary_t&) override { return false; }
  bool start_object(size_t) override { return open(); }
  bool start_array(size_t) override { return open(); }

  bool number_float(double value, const std::string& text) override {
    if (!keeps_digits_ || text.find_first_not_of("-0123456789") != std::string::npos) return add(value);
    return add(Json::binary(std::vector<uint8_t>(text.begin(), text.end())));
  }

  bool key(std::string& name) override {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() override {
    Json array(std::move(open_.back().values));
    open_.pop_back();
    return add(std::move(array));
  }

  bool end_object() override {
    Level& level = open_.back();
    Json::object_t members;
    members.reserve(level.keys.size());
    // A flat hash table: a node for each key would take longer than all the parsing.
    std::vector<Json::object_t::value_type*> seen(std::bit_ceil(2 * level.keys.size()));
    const size_t mask = seen.size() - 1;
    for (size_t i = 0; i < level.keys.size(); ++i) {
      size_t slot = std::hash<std::string>()(level.keys[i]) & mask;
      while (seen[slot] != nullptr && seen[slot]->first != level.keys[i]) slot = (slot + 1) & mask;
      if (seen[slot] == nullptr) seen[slot] = &members.emplace_back(std::move(level.keys[i]), nullptr);
      seen[slot]->second = std::move(level.values[i]);
    }
    open_.pop_back();
    return add(std::move(members));
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    const std::string_view message = error.what();  // "[json.exception.parse_error.101] parse error at ..."
    fail(Status::kMalformed, "not valid JSON: ", message.substr(message.find(' ') + 1, 240));
  }

 private:
  struct Level {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool open() {
    open_.emplace_back();
    return true;
  }

  bool add(Json value) {
    (open_.empty() ? result_ : open_.back().values.emplace_back()) = std::move(value);
    return true;
  }

  Json& result_;
  bool keeps_digits_;
  std::vector<Level> open_;
};

Json parse_within_limits(std::string_view text, bool keeps_digits) {
  require_at_most("bytes of JSON", text.size(), kMaxBytes);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    fail(Status::kMalformed, "not valid JSON: it is UTF-16; save it as UTF-8");
  // The library stops at a zero byte, which is right only for padding.
  if (const size_t zero = text.find('\0'); text.find_first_not_of('\0', zero) != std::string_view::npos) {
    fail(Status::kMalformed, "not valid JSON: there is a zero byte at offset ", zero);
  }
  check_limits(text);
  Json result;
  Builder builder(result, keeps_digits);
  Json::sax_parse(text, &builder);
  return result;
}

}  // namespace

Json parse_json(std::string_view text) { return parse_within_limits(text, false); }

Json parse_exact_json(std::string_view text) { return parse_within_limits(text, true); }

Json parse_python_json(std::string_view text) {
  constexpr std::pair<std::string_view, std::string_view> kWords[] = {{"Infinity", "1.7976931348623157e308"},
                                                                      {"NaN", "null"}};
  require_at_most("bytes of JSON", text.size(), kMaxBytes);
  std::string standard;
  size_t copied = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size() && standard.size() <= kMaxBytes; ++i) {
    if (text[i] == '"') in_string = !in_string;
    if (in_string) {
      i += text[i] == '\\' ? 1 : 0;
      continue;
    }
    for (const auto& [word, value] : kWords) {
      if (!text.substr(i).starts_with(word)) continue;
      standard.append(text.substr(copied, i - copied)).append(value);
      copied = i + word.size();
    }
  }
  return copied == 0 ? parse_json(text) : parse_json(standard.append(text.substr(copied)));
}

}  // namespace aprhost::sdk

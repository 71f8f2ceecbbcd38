// A call as one JSON object that holds the function's name and its arguments.
#include <algorithm>
#include <optional>

#include "aprhost/sdk/json.hpp"
#include "libs/chat/calls/loose_json.hpp"
#include "libs/chat/calls/reader.hpp"

namespace aprhost::chat {
namespace {

constexpr std::string_view kNameKeys[] = {"name", "function", "function_name", "tool", "tool_name"};
constexpr std::string_view kArgumentKeys[] = {"arguments", "parameters"};
// A parameter may have one of these names too.
constexpr std::string_view kRareArgumentKeys[] = {"args", "params", "input"};
constexpr std::string_view kIdleKeys[] = {"id", "type"};

bool is_among(std::span<const std::string_view> keys, std::string_view key) {
  return std::ranges::find(keys, key) != keys.end();
}

// Arguments in a string are as OpenAI's clients have them, and some models copy that.
std::optional<std::string> arguments_object(std::string json) {
  while (json.starts_with('"') && json != R"("")") {
    if (!sdk::Json::accept(json)) return std::nullopt;
    const std::optional<MendedJson> inner = mend_json(sdk::parse_json(json).get<std::string>());
    if (!inner || (inner->is_guessed && !inner->json.starts_with('{'))) return std::nullopt;
    json = inner->json;
  }
  if (json == R"("")" || json == "null" || json == "[]") return "{}";
  return json.starts_with('{') ? std::optional(std::move(json)) : std::nullopt;
}

class ObjectReader final : public CallReader {
 public:
  explicit ObjectReader(const CallContext& context) : context_(context) {}

  bool step(Cursor& at) override {
    if (value_) return read_arguments(at);
    Cursor next = at.after_space();
    if (is_quoted_ && next.skip("\"")) {
      is_quoted_ = false;
      at = next;
      return true;
    }
    if (next.skip(",")) next = next.after_space();
    if (next.skip("}")) {
      at = next;
      return --depth_ > 0 || finish();
    }
    // Some templates show the braces doubled.
    if (depth_ == 1 && function_ == nullptr && !arguments_ && next.skip("{")) {
      ++depth_;
      at = next;
      return true;
    }
    if (context_.sees_end_of_call(next)) return finish();
    return read_member(at, next);
  }

 private:
  // Any other member might hold something that the caller needs, so it is never skipped.
  bool read_member(Cursor& at, const Cursor& member) {
    Cursor value = member;
    // Prose is no member, and must not be held back as one.
    if (has_begun_ && !value.sees_any("\"'")) return false;
    const std::optional<std::string_view> key = take_key(value);
    if (!key) return false;
    const bool lacks_arguments = !has_begun_ && !arguments_;
    if (lacks_arguments && is_among(kArgumentKeys, *key)) return begin_arguments(at, value);
    // Without a marker, these two forms are those of many an answer.
    if (lacks_arguments && context_.is_marked && is_parameter(*key, value)) {
      begin_call();
      value_.emplace(context_.markers()).enter_object('}');
      --depth_;
      at = member;
      return true;
    }
    const bool is_announced = context_.is_marked || function_ != nullptr;
    if (lacks_arguments && is_announced && is_among(kRareArgumentKeys, *key))
      return begin_arguments(at, value);
    if (function_ == nullptr && key == "function" && value.skip("{")) {
      ++depth_;
    } else {
      const bool is_name = function_ == nullptr && is_among(kNameKeys, *key);
      if (!is_name && !is_among(kIdleKeys, *key)) return false;
      const std::optional<std::string_view> word = take_quoted_word(value);
      if (word && is_name) function_ = context_.find_function(*word);
      if (!word || (is_name && function_ == nullptr)) return false;
    }
    at = value;
    return true;
  }

  // The arguments may stand beside the name, in no object of their own.
  bool is_parameter(std::string_view key, Cursor value) const {
    if (function_ == nullptr || !function_->second.listed.contains(key)) return false;
    if (!is_among(kIdleKeys, key) || !take_quoted_word(value) || !value.skip(",")) return true;
    value = value.after_space();
    return !is_among(kArgumentKeys, take_key(value).value_or(""));
  }

  bool begin_arguments(Cursor& at, Cursor value) {
    // In a string, but with its quotes not escaped.
    const bool is_quoted = value.sees("\"{\"");
    if (is_quoted) value.take();
    if (value.sees("{") && function_ != nullptr) begin_call();
    is_quoted_ = is_quoted;
    value_.emplace(context_.markers());
    at = value;
    return true;
  }

  bool read_arguments(Cursor& at) {
    const bool goes_on = value_->step(at);
    if (has_begun_) context_.add_arguments(value_->take());
    if (goes_on) return true;
    if (!has_begun_) arguments_ = arguments_object(value_->take());
    value_.reset();
    return depth_ > 0 && (has_begun_ || arguments_);
  }

  void begin_call() {
    context_.sink.begin_call(function_->first);
    has_begun_ = true;
  }

  // Without a marker, an object with only a name may well be an answer.
  bool finish() {
    if (has_begun_ || function_ == nullptr || !(arguments_ || context_.is_marked)) return false;
    begin_call();
    context_.add_arguments(arguments_.value_or("{}"));
    return false;
  }

  const CallContext context_;
  const CallContext::Function* function_ = nullptr;
  size_t depth_ = 1;
  bool has_begun_ = false;
  bool is_quoted_ = false;
  std::optional<LooseJson> value_;        // While it reads the arguments.
  std::optional<std::string> arguments_;  // If they could not be passed on as they came.
};

}  // namespace

std::unique_ptr<CallReader> object_form(Cursor& at, const CallContext& context) {
  return at.skip("{") ? std::make_unique<ObjectReader>(context) : nullptr;
}

}  // namespace aprhost::chat

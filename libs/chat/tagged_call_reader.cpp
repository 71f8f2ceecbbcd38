// Calls with a tag around each argument, as Qwen3-Coder writes them. Only the schema tells 12 from "12".
#include "libs/chat/call_reader.hpp"

namespace aprhost::chat {
namespace {

using grammar::Types;

constexpr size_t kMaxTagBytes = 1024;

class TaggedCallReader final : public CallReader {
 public:
  TaggedCallReader(const ReplySyntax& syntax, DeltaSink& sink) : syntax_(syntax), sink_(sink) {}

  Step read(char byte) override {
    if (in_value_) {
      held.clear();
      read_value(byte);
      return Step::kMore;
    }
    if (text_.empty() && is_space(byte)) return Step::kMore;
    if (text_.empty() != (byte == '<') || byte == '\n' || text_.size() == kMaxTagBytes)
      return Step::kRejected;
    text_ += byte;
    if (byte != '>') return Step::kMore;
    const Step step = read_tag(std::exchange(text_, {}));
    if (step != Step::kRejected) held.clear();
    return step;
  }

  void finish() override {
    if (in_value_) {
      write(is_streamed() ? json_escaped(text_) : text_);
    } else if (has_called_ && (kFunctionEnd.starts_with(text_) || kCallEnd.starts_with(text_))) {
      held.clear();
    }
  }

 private:
  void write(std::string_view json) { sink_.add(Delta::Kind::kArguments, json); }
  bool is_streamed() const { return types_ == grammar::kString; }

  Step read_tag(std::string_view tag) {
    const auto after = [&](std::string_view start) {
      return tag.substr(start.size(), tag.size() - start.size() - 1);
    };
    if (function_ == nullptr && tag.starts_with(kFunctionStart)) {
      const auto found = syntax_.functions.find(after(kFunctionStart));
      if (found == syntax_.functions.end()) return Step::kRejected;
      function_ = &found->second;
      has_called_ = true;
      separator_ = "";
      sink_.begin_call(found->first);
      write("{");
      return Step::kMore;
    }
    if (function_ != nullptr && tag.starts_with(kParameterStart)) {
      types_ = (*function_)[after(kParameterStart)];
      write(sdk::concat(separator_, '"', json_escaped(after(kParameterStart)),
                        "\": ", is_streamed() ? "\"" : ""));
      separator_ = ", ";
      in_value_ = at_value_start_ = true;
      scanner_ = {};
      return Step::kMore;
    }
    if (!has_called_ || (tag != kFunctionEnd && tag != kCallEnd)) return Step::kRejected;
    if (function_ != nullptr) write("}");
    function_ = nullptr;
    return tag == kCallEnd ? Step::kDone : Step::kMore;
  }

  // One line break on each side of the value belongs to the tags.
  void read_value(char byte) {
    if (std::exchange(at_value_start_, false) && byte == '\n') return;
    text_ += byte;
    if ((type_by_start(text_[0]) & types_ & (grammar::kArray | grammar::kObject)) != 0) scanner_.read(byte);
    if (byte == '\n') scanner_ = {};
    if (text_.ends_with(kParameterEnd) && !scanner_.in_string) {
      text_.resize(text_.size() - kParameterEnd.size());
      if (text_.ends_with('\n')) text_.pop_back();
      write(is_streamed() ? json_escaped(text_) + '"' : bare_to_json(text_, types_));
      text_.clear();
      in_value_ = false;
      return;
    }
    while (is_streamed() &&
           !kParameterEnd.starts_with(std::string_view(text_).substr(text_.starts_with('\n') ? 1 : 0))) {
      write(json_escaped({text_.data(), 1}));
      text_.erase(0, 1);
    }
  }

  const ReplySyntax& syntax_;
  DeltaSink& sink_;
  const grammar::MemberTypes* function_ = nullptr;  // Null outside of one.
  bool has_called_ = false;
  bool in_value_ = false;
  bool at_value_start_ = false;
  std::string_view separator_;
  std::string text_;  // Of the tag, or of the value as far as it is not passed on.
  Types types_ = 0;
  JsonScanner scanner_;
};

}  // namespace

std::unique_ptr<CallReader> tagged_call_reader(const ReplySyntax& syntax, DeltaSink& sink) {
  return std::make_unique<TaggedCallReader>(syntax, sink);
}

}  // namespace aprhost::chat

// Calls as Gemma 4 writes them: like JSON, but names are bare, and strings lie between markers, unescaped.
#include "libs/chat/call_reader.hpp"

namespace aprhost::chat {
namespace {

constexpr size_t kMaxCallHeadBytes = 256;

class GemmaCallReader final : public CallReader {
 public:
  GemmaCallReader(const ReplySyntax& syntax, DeltaSink& sink) : syntax_(syntax), sink_(sink) {}

  Step read(char byte) override {
    if (phase_ == Phase::kHeader) return read_header(byte);
    if (phase_ == Phase::kMarker) return read_marker(byte);
    held.clear();
    if (phase_ == Phase::kQuoted) {
      read_quoted(byte);
    } else {
      phase_ == Phase::kString ? read_string(byte) : read_arguments(byte);
    }
    return Step::kMore;
  }

  void finish() override {
    if (phase_ == Phase::kMarker) held.clear();
    if (phase_ == Phase::kString) write(json_escaped(word_));
    if (phase_ == Phase::kArguments || phase_ == Phase::kQuoted) write(word_);
  }

 private:
  enum class Phase : uint8_t { kHeader, kArguments, kString, kQuoted, kMarker };

  void write(std::string_view json) { sink_.add(Delta::Kind::kArguments, json); }

  Step read_header(char byte) {
    if (byte != '{') {
      if (!is_space(byte)) word_ += byte;
      return byte != '<' && held.size() < kMaxCallHeadBytes ? Step::kMore : Step::kRejected;
    }
    if (!word_.starts_with(kGemmaCall)) return Step::kRejected;
    const std::string name = std::exchange(word_, {}).substr(kGemmaCall.size());
    if (!syntax_.functions.contains(name)) return Step::kRejected;
    sink_.begin_call(name);
    phase_ = Phase::kArguments;
    return read(byte);
  }

  void read_arguments(char byte) {
    if (word_.empty() && (byte == '"' || byte == '\'')) {
      quote_ = byte;
      return pass_quote(Phase::kQuoted);
    }
    if (std::string_view("{}[],:<").find(byte) == std::string_view::npos) {
      if (!word_.empty() || !is_space(byte)) word_ += byte;
      return;
    }
    if (!word_.empty()) {
      while (is_space(word_.back())) word_.pop_back();
      write(byte == ':' ? sdk::concat('"', json_escaped(word_), '"')
                        : bare_to_json(word_, grammar::kAnyType & ~grammar::kString));
      word_.clear();
    }
    if (byte == '<') {
      held = word_ = "<";
      phase_ = Phase::kMarker;
      return;
    }
    write(sdk::concat(byte, byte == ',' || byte == ':' ? " " : ""));
    if (byte == '{' || byte == '[') ++depth_;
    if ((byte == '}' || byte == ']') && --depth_ == 0) phase_ = Phase::kMarker;
  }

  void read_string(char byte) {
    for (word_ += byte; !kGemmaQuote.starts_with(word_); word_.erase(0, 1))
      write(json_escaped({word_.data(), 1}));
    if (word_ != kGemmaQuote) return;
    if (ends_token || !opened_with_token_) return pass_quote(Phase::kArguments);
    write(json_escaped(std::exchange(word_, {})));
  }

  // A string as JSON or Python has it.
  void read_quoted(char byte) {
    if (!word_.empty()) {
      word_.clear();
      return write(sdk::concat(byte == '\'' ? "" : "\\", byte));
    }
    if (byte == quote_) return pass_quote(Phase::kArguments);
    if (byte != '\\') return write(json_escaped({&byte, 1}));
    word_ = byte;
  }

  Step read_marker(char byte) {
    if (word_.empty() && is_space(byte)) return Step::kMore;
    word_ += byte;
    if (depth_ > 0 && kGemmaQuote.starts_with(word_)) {
      opened_with_token_ = ends_token;
      if (word_ == kGemmaQuote) pass_quote(Phase::kString);
      return Step::kMore;
    }
    if (word_ != kGemmaCallEnd) return kGemmaCallEnd.starts_with(word_) ? Step::kMore : Step::kRejected;
    held.clear();
    return Step::kDone;
  }

  void pass_quote(Phase next) {
    write("\"");
    word_.clear();
    held.clear();
    phase_ = next;
  }

  const ReplySyntax& syntax_;
  DeltaSink& sink_;
  Phase phase_ = Phase::kHeader;
  std::string word_;  // What has been read, and not passed on.
  size_t depth_ = 0;
  char quote_ = 0;                  // Of kQuoted.
  bool opened_with_token_ = false;  // Of kString, which then only that token closes.
};

}  // namespace

std::unique_ptr<CallReader> gemma_call_reader(const ReplySyntax& syntax, DeltaSink& sink) {
  return std::make_unique<GemmaCallReader>(syntax, sink);
}

}  // namespace aprhost::chat

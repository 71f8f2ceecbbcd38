#include "libs/chat/reply_parser.hpp"

#include <deque>
#include <random>

#include "libs/chat/call_reader.hpp"

namespace aprhost::chat {
namespace {

using Kind = Delta::Kind;

// Not from the request's seed: clients tell the calls of a whole conversation apart by it.
std::string new_call_id() {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  thread_local std::mt19937_64 random(uint64_t{std::random_device()()} << 32 | std::random_device()());
  std::string id = "call_";
  for (int i = 0; i < 24; ++i) id += kLetters[random() % kLetters.size()];
  return id;
}

}  // namespace

void Reply::add(const Delta& delta) {
  switch (delta.kind) {
    case Kind::kContent: content += delta.text; break;
    case Kind::kReasoning: reasoning += delta.text; break;
    case Kind::kCall: calls.push_back({delta.id, delta.text}); break;
    case Kind::kArguments: calls[delta.index].arguments += delta.text; break;
  }
}

void DeltaSink::add(Kind kind, std::string_view text) {
  if (text.empty()) return;
  const bool is_arguments = kind == Kind::kArguments;
  (is_arguments ? reply_.calls.back().arguments
                : (kind == Kind::kContent ? reply_.content : reply_.reasoning)) += text;
  if (deltas_.empty() || deltas_.back().kind != kind) {
    deltas_.push_back({.kind = kind, .index = is_arguments ? reply_.calls.size() - 1 : 0});
  }
  deltas_.back().text += text;
}

void DeltaSink::begin_call(std::string_view name) {
  deltas_.push_back({Kind::kCall, std::string(name), reply_.calls.size(), new_call_id()});
  reply_.calls.push_back({.id = deltas_.back().id, .name = std::string(name)});
}

// Whitespace is dropped around the reasoning, and at the ends of the content where it borders on reasoning,
// calls or JSON.
class ReplyParser::State {
 public:
  explicit State(ReplySyntax syntax)
      : syntax_(std::move(syntax)),
        phase_(syntax_.reasoning.start.empty() ? Phase::kContent : Phase::kStart),
        trims_(syntax_.is_json || syntax_.reasoning.started),
        needs_end_token_(syntax_.reasoning_ends_with_token) {}

  void note_token(std::string_view text) {
    noted_bytes_ += text.size();
    if (!text.empty()) tokens_.push_back({noted_bytes_, text.size()});
  }

  void push(char byte) {
    ++pushed_bytes_;
    token_bytes_ = 0;
    if (!tokens_.empty() && tokens_.front().end == pushed_bytes_) {
      token_bytes_ = tokens_.front().byte_count;
      tokens_.pop_front();
    }
    read(byte);
  }

  void finish() {
    if (phase_ == Phase::kStart) leave_start();
    if (call_ != nullptr) {
      call_->finish();
      pending_ = std::move(call_->held);
      call_.reset();
    }
    for (const char byte : std::exchange(pending_, {})) {
      write(phase_ == Phase::kReasoning ? Kind::kReasoning : Kind::kContent, byte);
    }
    if (phase_ == Phase::kContent && sink.reply().calls.empty()) release_space(Kind::kContent);
  }

  size_t held_bytes() const { return space_.size() + pending_.size() + (call_ ? call_->held.size() : 0); }

  DeltaSink sink;

 private:
  enum class Phase : uint8_t { kStart, kReasoning, kContent };

  struct NotedToken {
    size_t end;  // In the reply.
    size_t byte_count;
  };

  // Whether the marker, which ends with the last byte, lies within one token.
  bool is_one_token(std::string_view marker) const { return token_bytes_ >= marker.size(); }

  void read(char byte) {
    if (call_ != nullptr) return read_call(byte);
    if (phase_ == Phase::kStart) return read_start(byte);
    if (phase_ == Phase::kContent) return read_content(byte);
    if (!completes(syntax_.reasoning.end, byte, Kind::kReasoning)) return;
    if (needs_end_token_ && !is_one_token(syntax_.reasoning.end)) {
      for (const char spelled : syntax_.reasoning.end) write(Kind::kReasoning, spelled);
      return;
    }
    space_.clear();
    phase_ = Phase::kContent;
  }

  bool has_begun(Kind kind) const {
    return !(kind == Kind::kContent ? sink.reply().content : sink.reply().reasoning).empty();
  }

  bool may_call() const {
    return !syntax_.functions.empty() && !(syntax_.is_json && has_begun(Kind::kContent));
  }

  void release_space(Kind kind) {
    if (has_begun(kind) || !(trims_ || !sink.reply().calls.empty())) sink.add(kind, space_);
    space_.clear();
  }

  void write(Kind kind, char byte) {
    if (is_space(byte)) {
      space_ += byte;
      if (kind == Kind::kContent && !may_call()) release_space(kind);
      return;
    }
    release_space(kind);
    sink.add(kind, {&byte, 1});
  }

  // Writes all that cannot be the start of the marker, and says whether the marker is whole.
  bool completes(std::string_view marker, char byte, Kind kind) {
    pending_ += byte;
    while (!marker.starts_with(pending_)) {
      write(kind, pending_[0]);
      pending_.erase(0, 1);
    }
    if (pending_ != marker) return false;
    pending_.clear();
    return true;
  }

  void read_start(char byte) {
    (pending_.empty() && is_space(byte) ? space_ : pending_) += byte;
    if (!syntax_.reasoning.start.starts_with(pending_)) return leave_start();
    if (syntax_.reasoning_starts_with_token && !syntax_.reasoning.started &&
        pending_ == token_part(syntax_.reasoning.start) && !is_one_token(pending_)) {
      needs_end_token_ = false;
    }
    if (pending_ != syntax_.reasoning.start) return;
    pending_.clear();
    trims_ = true;
    phase_ = Phase::kReasoning;
  }

  void leave_start() {
    phase_ = syntax_.reasoning.started ? Phase::kReasoning : Phase::kContent;
    for (const char byte : std::exchange(pending_, {})) read(byte);
  }

  void read_content(char byte) {
    if (!may_call() && pending_.empty()) return write(Kind::kContent, byte);
    if (syntax_.calls == CallSyntax::kLlama && byte == '{' && pending_.empty() &&
        !has_begun(Kind::kContent)) {
      call_ = call_reader(syntax_, sink);
      return read_call(byte);
    }
    if (!completes(opening_marker(syntax_.calls), byte, Kind::kContent)) return;
    if (syntax_.opens_with_token && !is_one_token(opening_marker(syntax_.calls))) {
      for (const char spelled : opening_marker(syntax_.calls)) write(Kind::kContent, spelled);
      return;
    }
    call_ = call_reader(syntax_, sink);
    call_->held = opening_marker(syntax_.calls);
  }

  void read_call(char byte) {
    call_->held += byte;
    call_->ends_token = is_one_token(kGemmaQuote);
    if (call_->read(byte) == CallReader::Step::kMore) return;
    const std::string held = std::move(call_->held);
    call_.reset();
    // What is left is content, but another call may start in its last bytes.
    const std::string_view marker = opening_marker(syntax_.calls);
    size_t kept = std::min(held.size(), marker.size());
    while (!held.ends_with(marker.substr(0, kept))) --kept;
    for (size_t i = 0; i < held.size(); ++i) {
      if (i + kept < held.size()) write(Kind::kContent, held[i]);
      if (i + kept >= held.size()) read(held[i]);
    }
  }

  const ReplySyntax syntax_;
  Phase phase_;
  bool trims_;
  bool needs_end_token_;
  std::string space_;    // Whitespace that may turn out to be at an end.
  std::string pending_;  // After that, what may be the start of a marker.
  std::unique_ptr<CallReader> call_;
  size_t noted_bytes_ = 0;
  size_t pushed_bytes_ = 0;
  std::deque<NotedToken> tokens_;  // Those whose last byte is yet to be pushed.
  size_t token_bytes_ = 0;         // Of the token that the last byte ended, or zero.
};

ReplyParser::ReplyParser() : ReplyParser(ReplySyntax()) {}
ReplyParser::ReplyParser(ReplySyntax syntax) : state_(std::make_unique<State>(std::move(syntax))) {}
ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser& ReplyParser::operator=(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

void ReplyParser::note_token(std::string_view text) { state_->note_token(text); }

std::vector<Delta> ReplyParser::push(std::string_view text) {
  for (const char byte : text) state_->push(byte);
  return state_->sink.take();
}

std::vector<Delta> ReplyParser::finish() {
  state_->finish();
  return state_->sink.take();
}

size_t ReplyParser::held_bytes() const { return state_->held_bytes(); }

const Reply& ReplyParser::reply() const { return state_->sink.reply(); }

}  // namespace aprhost::chat

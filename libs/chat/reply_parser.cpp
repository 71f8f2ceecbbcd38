#include "libs/chat/reply_parser.hpp"

#include <algorithm>
#include <optional>

#include "libs/chat/calls/block.hpp"
#include "libs/chat/calls/quoting.hpp"

namespace aprhost::chat {

void Reply::add(const Delta& delta) {
  switch (delta.kind) {
    case Delta::Kind::kContent: content += delta.text; break;
    case Delta::Kind::kReasoning: reasoning += delta.text; break;
    case Delta::Kind::kCall: calls.push_back({delta.id, delta.text}); break;
    case Delta::Kind::kArguments: calls[delta.index].arguments += delta.text; break;
  }
}

// Whitespace is dropped around the reasoning, and at the ends of the content where it borders on reasoning,
// calls or JSON.
class ReplyParser::State {
 public:
  explicit State(ReplySyntax syntax)
      : syntax_(std::move(syntax)),
        phase_(first_phase(syntax_.reasoning)),
        trims_(syntax_.is_json || syntax_.reasoning.started),
        needs_end_token_(syntax_.reasoning_ends_with_token) {}

  // As far as the text allows.
  void read() {
    try {
      while (!at_.is_waiting() && (attempt_ || !at_.at_end())) step();
    } catch (const NeedsMoreText&) {
      return;
    }
    if (!text.has_ended || !sink.reply().calls.empty()) return;
    if (phase_ == Phase::kContent || (phase_ == Phase::kStart && !syntax_.reasoning.started))
      release_space(Kind::kContent);
  }

  size_t held_bytes() const {
    const Cursor& done = !attempt_ ? at_ : (attempt_->is_sure() ? attempt_->block.rest() : attempt_->start);
    return space_.size() + text.bytes.size() - done.offset();
  }

  ReplyText text;
  DeltaSink sink;

 private:
  using Kind = Delta::Kind;
  enum class Phase : uint8_t { kStart, kReasoning, kContent };

  // Text that turns out to be no call is read again, but no more often than this on average.
  static constexpr size_t kMaxRereads = 8;

  // What shows that the model means its calls, and does not draft, quote or explain them.
  enum class Proof : uint8_t {
    kOpener,
    kCloser,  // At the end of a line. The end of the reply will do too.
    kEnd,     // The model ends its reply after them.
  };

  // To read calls, which are held back until their proof has come.
  struct Attempt {
    Attempt(const ReplySyntax& syntax, DeltaSink& sink, const Cursor& at, Proof needed)
        : start(at), proof(needed), block(syntax, is_sure() ? sink : held, at, is_sure()) {}

    bool is_sure() const { return proof == Proof::kOpener; }

    const Cursor start;
    const Proof proof;
    DeltaSink held;
    CallBlock block;
    bool is_over = false;
  };

  static Phase first_phase(const ReasoningMarkers& markers) {
    if (markers.start.empty()) return Phase::kContent;
    return markers.continued ? Phase::kReasoning : Phase::kStart;
  }

  void step() {
    if (attempt_) return attempt_->is_over ? settle() : read_calls();
    if (phase_ == Phase::kStart) return read_start();
    if (skip_reasoning_end(at_)) {
      space_.clear();
      quoting_ = {};
      follows_spelled_opener_ = false;
      phase_ = Phase::kContent;
    } else if (skip_stray_marker()) {
      return;
    } else if (!may_call() || is_space(at_.peek())) {
      write(at_.take());
    } else if (!begin_attempt()) {
      read_text();
    }
  }

  void read_start() {
    if (is_space(at_.peek())) {
      space_ += at_.take();
      return;
    }
    const ReasoningMarkers& markers = syntax_.reasoning;
    // Some models double the token.
    if (Cursor next = at_; next.skip_marker(token_part(markers.start), true) && next.sees(markers.start)) {
      at_ = next;
      return;
    }
    const bool is_token = Cursor(at_).skip_marker(token_part(markers.start), true);
    const bool starts = at_.skip(markers.start);
    if (starts && syntax_.reasoning_starts_with_token && !markers.started && !is_token)
      needs_end_token_ = false;
    trims_ |= starts;
    phase_ = starts || markers.started ? Phase::kReasoning : Phase::kContent;
  }

  bool skip_reasoning_end(Cursor& at) const {
    return phase_ == Phase::kReasoning && at.skip_marker(syntax_.reasoning.end, needs_end_token_);
  }

  bool skip_stray_marker() {
    return phase_ == Phase::kContent && !syntax_.is_json &&
           std::ranges::any_of(syntax_.reasoning.strays, [&](std::string_view stray) {
             return Cursor(at_).skip_marker(stray.substr(0, stray.find('>') + 1), true) && at_.skip(stray);
           });
  }

  Kind kind() const { return phase_ == Phase::kReasoning ? Kind::kReasoning : Kind::kContent; }

  bool has_begun(Kind kind) const {
    return !(kind == Kind::kContent ? sink.reply().content : sink.reply().reasoning).empty();
  }

  bool may_call() const {
    return syntax_.calls != nullptr && !(syntax_.is_json && has_begun(Kind::kContent));
  }

  bool starts_line() const { return !has_begun(kind()) || space_.ends_with('\n'); }

  void release_space(Kind kind) {
    const bool is_continued = kind == Kind::kReasoning && syntax_.reasoning.continued;
    if (has_begun(kind) || is_continued || (!trims_ && sink.reply().calls.empty())) sink.add(kind, space_);
    space_.clear();
  }

  void write(char byte) {
    quoting_.add(byte);
    if (is_space(byte)) {
      space_ += byte;
      if (kind() == Kind::kContent && !may_call()) release_space(kind());
      return;
    }
    release_space(kind());
    sink.add(kind(), {&byte, 1});
  }

  // One byte that begins no call.
  void read_text() {
    const CallMarkers& markers = syntax_.calls->markers;
    const bool is_opener = at_.sees(markers.opener) && !sees_opener();
    const bool is_closer = follows_spelled_opener_ && at_.sees(markers.closer);
    follows_spelled_opener_ = (follows_spelled_opener_ || is_opener) && !is_closer;
    write(at_.take());
  }

  bool sees_opener() const {
    return Cursor(at_).skip_marker(syntax_.calls->markers.opener, syntax_.opens_with_token);
  }

  // For calls that begin here, in the content. Empty if none can.
  std::optional<Proof> needed_proof() const {
    const CallSyntax& calls = *syntax_.calls;
    if (sees_opener()) {
      if (syntax_.is_constrained) return Proof::kOpener;
      if (quoting_.is_open()) return Proof::kEnd;
      return syntax_.opens_with_token || starts_line() ? Proof::kOpener : Proof::kCloser;
    }
    if (calls.opener_is_optional && !has_begun(kind()) && at_.sees("{")) return Proof::kOpener;
    if (syntax_.is_json || quoting_.is_open() || follows_spelled_opener_) return std::nullopt;
    if (!starts_line()) return at_.sees(calls.inner_opener) ? std::optional(Proof::kEnd) : std::nullopt;
    // A fence after other text holds an example.
    return has_begun(kind()) && at_.sees("`") ? std::nullopt : std::optional(Proof::kCloser);
  }

  bool begin_attempt() {
    if (at_.offset() == rejected_offset_) return false;
    const std::optional<Proof> proof = needed_proof();
    if (proof) attempt_.emplace(syntax_, sink, at_, phase_ == Phase::kContent ? *proof : Proof::kEnd);
    return proof.has_value();
  }

  void read_calls() {
    Cursor next = at_;
    attempt_->is_over = skip_reasoning_end(next) || !attempt_->block.step(at_);
  }

  bool are_calls_meant() const {
    const CallBlock& block = attempt_->block;
    if (attempt_->held.reply().calls.empty() || block.is_within_call()) return false;
    Cursor after = block.rest().after_space();
    const bool ends_line =
        after.at_end() || after.text_before().find('\n', block.rest().offset()) != std::string_view::npos;
    if (attempt_->proof == Proof::kCloser && block.is_closed() && ends_line) return true;
    skip_reasoning_end(after);
    return after.after_space().at_stop();
  }

  void settle() {
    const bool counts = attempt_->is_sure() || are_calls_meant();
    Cursor rest = counts ? attempt_->block.rest() : attempt_->start;
    if (counts) {
      for (const ToolCall& call : attempt_->held.reply().calls) {
        sink.begin_call(call.name);
        sink.add(Kind::kArguments, call.arguments);
      }
    }
    if (rest.offset() == attempt_->start.offset()) rejected_offset_ = rest.offset();
    attempt_.reset();
    reread_bytes_ += at_.offset() - rest.offset();
    if (reread_bytes_ > kMaxRereads * at_.offset() + kMaxLookaheadBytes) {
      while (rest.offset() < at_.offset()) write(rest.take());
    }
    at_ = rest;
  }

  const ReplySyntax syntax_;
  Cursor at_{text};
  Phase phase_;
  bool trims_;
  bool needs_end_token_;
  std::string space_;  // Whitespace that may turn out to be at an end.
  Quoting quoting_;
  bool follows_spelled_opener_ = false;  // Which is not the token, and has not been closed.
  std::optional<Attempt> attempt_;
  size_t rejected_offset_ = SIZE_MAX;  // Where the last attempt that found nothing began.
  size_t reread_bytes_ = 0;
};

ReplyParser::ReplyParser() : ReplyParser(ReplySyntax()) {}
ReplyParser::ReplyParser(ReplySyntax syntax) : state_(std::make_unique<State>(std::move(syntax))) {}
ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser& ReplyParser::operator=(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

void ReplyParser::note_token(std::string_view text) {
  std::vector<size_t>& ends = state_->text.token_ends;
  if (!text.empty()) ends.push_back((ends.empty() ? 0 : ends.back()) + text.size());
}

std::vector<Delta> ReplyParser::push(std::string_view text) {
  state_->text.bytes += text;
  state_->read();
  return state_->sink.take();
}

std::vector<Delta> ReplyParser::finish(Ending ending) {
  state_->text.has_ended = true;
  state_->text.was_cut = ending == Ending::kCut;
  state_->read();
  return state_->sink.take();
}

size_t ReplyParser::held_bytes() const { return state_->held_bytes(); }

const Reply& ReplyParser::reply() const { return state_->sink.reply(); }

}  // namespace aprhost::chat

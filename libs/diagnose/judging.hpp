// Judging what a model writes. Only replies are looked at, never prompts.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "libs/diagnose/specimen.hpp"

namespace aprhost::diagnose {

// On the sample prose. Sound models are far below it, so only gross damage shows.
constexpr double kMostPerplexity = 100;

// Of logits. Quantizing, or a backend's rounding, can turn a choice between two tokens that are closer.
constexpr float kNearTie = 0.5;

// Thrown by a check that --context leaves too little room, which is no fault of the model.
struct NoRoom {
  std::string reason;
};

// Throws NoRoom if --context, and not the model, allows fewer tokens.
void require_room(const Specimen& specimen, size_t token_count);

// As `generate`. Throws NoRoom if --context cuts the prompt or the reply.
Reply whole_reply(std::unique_ptr<core::Program>& program, const Specimen& specimen, const Tokens& prompt,
                  const ReplyOptions& options);

// Where the word stands alone in the text, in any letter case: "4" is not in "14" or "4.5". Else npos.
size_t find_word(std::string_view text, std::string_view word);

// Each says what is wrong with the text, or is empty.
std::string find_artifact(std::string_view text);    // Letters that stand for bytes in a vocabulary.
std::string find_garbage(std::string_view text);     // Those, no text, or the marks of a broken decoder.
std::string find_unclean(std::string_view text);     // Those, or fragments that no gate's question calls for.
std::string find_repetition(std::string_view text);  // At its end.

struct Question {
  std::string text;
  std::vector<std::string_view> words;  // A right reply has one of them.
  uint32_t least_tokens;
  uint32_t max_tokens;
};

struct Answer {
  std::string text;
  std::string fault;  // Empty if it is right.
  bool turns_a_tie = false;
};

// The greedy reply, which ends as soon as it shows garbage, or has one of the words and `least_tokens`. If it
// is wrong, the answer is a right reply that parts from it only at near ties, if there is one: another
// backend's rounding could have given that one.
Answer ask(std::unique_ptr<core::Program>& program, const Specimen& specimen, const Question& question);

// In quotes, and shortened.
std::string quote(std::string_view text);

double sample_perplexity(core::Program& program, const Specimen& specimen);

struct FinishedTurn;

// The control token with which the model would end the turn, if that does not stop a reply.
std::optional<core::Token> unheeded_end(core::Program& program, const Specimen& specimen,
                                        const FinishedTurn& turn);

// Why the model cannot be expected to chat; empty if it can. Some base models carry a template that they
// were never trained on: they write sound prose, but do not expect the token that ends their turn.
std::string why_no_chat(core::Program& program, const Specimen& specimen);

}  // namespace aprhost::diagnose

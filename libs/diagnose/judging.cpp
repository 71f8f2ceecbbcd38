#include "libs/diagnose/judging.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <set>

#include "aprhost/sdk/text.hpp"
#include "aprhost/sdk/utf8.hpp"
#include "libs/diagnose/likelihood.hpp"
#include "libs/diagnose/tokenizer_checks.hpp"
#include "libs/tokenizer/definition.hpp"

namespace aprhost::diagnose {
namespace {

using sdk::concat;
constexpr size_t kNowhere = std::string_view::npos;

std::string find_any(std::string_view text, std::initializer_list<std::string_view> marks) {
  for (const std::string_view mark : marks) {
    if (text.find(mark) != kNowhere) return concat("it contains '", mark, "'");
  }
  return "";
}

}  // namespace

void require_room(const Specimen& specimen, size_t token_count) {
  const uint32_t context = specimen.context_tokens;
  if (context >= token_count || context == specimen.network->settings.context_tokens) return;
  throw NoRoom{
      concat("--context ", context, " is too short for it: it needs up to ", token_count, " tokens")};
}

Reply whole_reply(std::unique_ptr<core::Program>& program, const Specimen& specimen, const Tokens& prompt,
                  const ReplyOptions& options) {
  const size_t most = prompt.size() + options.max_tokens;
  if (prompt.size() >= specimen.context_tokens) require_room(specimen, most);
  Reply reply = generate(program, *specimen.vocabulary, prompt, options);
  const bool is_whole =
      reply.stopped || reply.tokens.size() == options.max_tokens || (options.enough && options.enough(reply));
  if (!is_whole) require_room(specimen, most);
  return reply;
}

size_t find_word(std::string_view text, std::string_view word) {
  const std::string padded = concat("  ", sdk::lower_case(text), "  ");
  const auto at = [&](size_t i) { return static_cast<unsigned char>(padded[i]); };
  const bool is_number = std::isdigit(static_cast<unsigned char>(word[0])) != 0;
  const auto joins = [&](size_t next, size_t after) {
    const bool is_point = at(next) == '.' || at(next) == ',';
    return std::isalnum(at(next)) != 0 || (is_number && is_point && std::isdigit(at(after)) != 0);
  };
  const std::string wanted = sdk::lower_case(word);
  for (size_t start = padded.find(wanted); start != kNowhere; start = padded.find(wanted, start + 1)) {
    const size_t end = start + wanted.size();
    if (!joins(start - 1, start - 2) && !joins(end, end + 1)) return start - 2;
  }
  return kNowhere;
}

std::string find_artifact(std::string_view text) {
  return find_any(text, {"\u0120", "\u010A", "\u0109", "\u2581"});
}

std::string find_garbage(std::string_view text) {
  if (text.find_first_not_of(" \t\r\n") == kNowhere) return "it is empty";
  const std::string artifact = find_artifact(text);
  return !artifact.empty() ? artifact : find_any(text, {sdk::kReplacementCharacter, "[UNK]", "<0x"});
}

std::string find_unclean(std::string_view text) {
  const std::string garbage = find_garbage(text);
  return !garbage.empty() ? garbage
                          : find_any(text, {"token0", "token1", "akunji", "olumbia", "\u4E13\u95E8\u7A97"});
}

std::string find_repetition(std::string_view text) {
  // In a longer stretch of sound prose, most triples of letters are repeats too.
  constexpr size_t kWindow = 240;
  constexpr size_t kShortest = 24;
  constexpr double kMostRepeated = 0.7;
  text.remove_prefix(text.size() - std::min(text.size(), kWindow));
  if (text.size() < kShortest) return "";
  std::set<std::string_view> triples;
  for (size_t i = 0; i + 3 <= text.size(); ++i) triples.insert(text.substr(i, 3));
  return triples.size() < (1 - kMostRepeated) * (text.size() - 2) ? "it repeats itself" : "";
}

Reply ask(std::unique_ptr<core::Program>& program, const Specimen& specimen, const std::string& question,
          const std::vector<std::string_view>& words, uint32_t least_tokens, uint32_t max_tokens) {
  const auto enough = [&](const Reply& reply) {
    if (reply.tokens.size() < least_tokens) return false;
    if (!find_garbage(concat(reply.text, '.')).empty() || !find_repetition(reply.text).empty()) return true;
    // Two more bytes settle whether the word stands alone.
    return std::ranges::any_of(words, [&](std::string_view word) {
      const size_t start = find_word(reply.text, word);
      return start != kNowhere && start + word.size() + 2 <= reply.text.size();
    });
  };
  return whole_reply(program, specimen, specimen.prompt(question),
                     {.max_tokens = max_tokens, .enough = enough});
}

std::string quote(std::string_view text) {
  constexpr size_t kShownBytes = 80;
  if (text.size() <= kShownBytes) return concat('"', text, '"');
  return concat('"', text.substr(0, sdk::previous_character(text, kShownBytes)), "...\"");
}

double sample_perplexity(core::Program& program, const Specimen& specimen) {
  // The first tokens of a text are the hardest, so the limits do not hold for a shorter sample.
  constexpr size_t kSampleTokens = 128;
  const Tokens tokens = specimen.sample_tokens(kSampleTokens);
  if (tokens.size() == specimen.context_tokens) require_room(specimen, kSampleTokens);
  Likelihood likelihood;
  likelihood.add(program, nullptr, tokens);
  return std::exp(likelihood.surprise.value());
}

std::optional<core::Token> unheeded_end(core::Program& program, const Specimen& specimen,
                                        const FinishedTurn& turn) {
  // The best token alone is not enough: with a wrong EOS in its prompt, a model would rather add a sentence.
  constexpr double kLeastProbability = 0.01;
  constexpr double kLeastOdds = 100;  // Over each stop token.
  require_room(specimen, turn.before.size() + 1);
  if (turn.before.size() >= program.limits().max_positions) return std::nullopt;
  const tokenizer::Vocabulary& vocabulary = *specimen.vocabulary;
  const auto stops = [&](core::Token token) {
    return std::ranges::count(vocabulary.stop_tokens, token) != 0;
  };
  const auto& flags = vocabulary.definition->description.flags;

  const std::vector<float> logits = last_logits(program, turn.before);
  std::optional<core::Token> end;
  for (core::Token token = 0; token < std::min(std::ssize(flags), std::ssize(logits)); ++token) {
    const bool is_control = (flags[token] & APRH_TOKEN_SPECIAL) != 0 || stops(token);
    if (is_control && (!end || logits[token] > logits[*end])) end = token;
  }
  const bool is_likely = end && std::exp(logits[*end] - log_partition(logits)) >= kLeastProbability;
  if (!is_likely || stops(*end)) return std::nullopt;
  const auto is_rival = [&](core::Token stop) {
    return stop < std::ssize(logits) && std::exp(logits[*end] - logits[stop]) < kLeastOdds;
  };
  if (logits[*end] < std::ranges::max(logits) && std::ranges::any_of(vocabulary.stop_tokens, is_rival))
    return std::nullopt;
  // Some models close the answer with one token and the turn with the next.
  Tokens longer = turn.before;
  longer.push_back(*end);
  return stops(static_cast<core::Token>(best_token(last_logits(program, longer)))) ? std::nullopt : end;
}

std::string why_no_chat(core::Program& program, const Specimen& specimen) {
  constexpr double kLeastProbability = 1e-3;
  constexpr double kMostForExcuse =
      25;  // Of perplexity. A half-spoilt chat model must not pass as a base one.
  if (specimen.vocabulary->chat_templates.empty()) return "a base model: it has no chat template";
  const std::optional<FinishedTurn> turn = FinishedTurn::of(*specimen.vocabulary);
  if (!turn || unheeded_end(program, specimen, *turn)) return "";
  const std::vector<float> logits = last_logits(program, turn->before);
  const bool is_unexpected = std::exp(logits[turn->closing[0]] - log_partition(logits)) < kLeastProbability;
  if (!is_unexpected || sample_perplexity(program, specimen) > kMostForExcuse) return "";
  return concat("a base model: it does not expect the '",
                specimen.vocabulary->tokenizer.piece(turn->closing[0]),
                "' with which its template ends a reply");
}

}  // namespace aprhost::diagnose

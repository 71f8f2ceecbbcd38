#include "libs/diagnose/judging.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>
#include <set>

#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/text.hpp"
#include "aprhost/sdk/utf8.hpp"
#include "libs/diagnose/likelihood.hpp"
#include "libs/diagnose/tokenizer_checks.hpp"
#include "libs/engine/score.hpp"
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

std::string text_of(const Specimen& specimen, const Tokens& tokens) {
  core::Tokenizer::Decoder decoder = specimen.vocabulary->tokenizer.decoder();
  std::string text;
  for (const core::Token token : tokens) text += decoder.push(token);
  return text;
}

bool is_stop_token(const Specimen& specimen, core::Token token) {
  return std::ranges::count(specimen.vocabulary->stop_tokens, token) != 0;
}

bool settles(const Question& question, const std::string& text, size_t token_count) {
  if (token_count < question.least_tokens) return false;
  if (!find_garbage(concat(text, '.')).empty() || !find_repetition(text).empty()) return true;
  // Two more bytes settle whether the word stands alone.
  return std::ranges::any_of(question.words, [&](std::string_view word) {
    const size_t start = find_word(text, word);
    return start != kNowhere && start + word.size() + 2 <= text.size();
  });
}

// The reply that begins with `start` and goes on greedily.
Reply reply_from(std::unique_ptr<core::Program>& program, const Specimen& specimen, const Question& question,
                 Tokens start) {
  const bool stops = !start.empty() && is_stop_token(specimen, start.back());
  if (stops) start.pop_back();
  Tokens prompt = specimen.prompt(question.text);
  prompt.insert(prompt.end(), start.begin(), start.end());
  if (stops || start.size() >= question.max_tokens ||
      (!start.empty() && prompt.size() >= program->limits().max_positions)) {
    return {.text = text_of(specimen, start), .tokens = start, .stopped = stops};
  }
  const auto joined = [&](Reply rest) {
    if (start.empty()) return rest;
    rest.tokens.insert(rest.tokens.begin(), start.begin(), start.end());
    rest.text = text_of(specimen, rest.tokens);
    return rest;
  };
  const auto enough = [&](const Reply& rest) {
    const Reply reply = joined(rest);
    return settles(question, reply.text, reply.tokens.size());
  };
  const auto max_tokens = static_cast<uint32_t>(question.max_tokens - start.size());
  return joined(whole_reply(program, specimen, prompt, {.max_tokens = max_tokens, .enough = enough}));
}

std::string fault_of(const Question& question, const std::string& text) {
  std::string fault = find_unclean(text);
  if (fault.empty()) fault = find_repetition(text);
  const auto is_there = [&](std::string_view word) { return find_word(text, word) != kNowhere; };
  if (fault.empty() && std::ranges::none_of(question.words, is_there))
    fault = concat("it lacks '", sdk::join(question.words, "' or '"), "'");
  return fault;
}

// Starts of replies, by the sum of the logits that they give up at their ties.
using Detours = std::multimap<float, Tokens>;

// Adds those that follow `reply` to a near tie at or after its token `first`, and take the other way there.
void add_detours(core::Program& program, const Specimen& specimen, const Question& question,
                 const Reply& reply, size_t first, float given_up, Detours& detours) {
  // A reply that is still wrong after this many tokens does not owe that to a later tie.
  constexpr size_t kMostPositions = 32;
  Tokens tokens = specimen.prompt(question.text);
  const size_t prompt_size = tokens.size();
  const size_t end = std::min(reply.tokens.size() + (reply.stopped ? 1 : 0), kMostPositions);
  if (end <= first) return;
  tokens.insert(tokens.end(), reply.tokens.begin(), reply.tokens.begin() + std::ptrdiff_t(end) - 1);
  const size_t width = program.vocabulary_size();
  size_t fed = 0;
  engine::Scorer(program, tokens.size()).feed(tokens, [&](std::span<const float> rows) {
    for (; !rows.empty(); rows = rows.subspan(width)) {
      if (++fed < prompt_size + first) continue;
      const size_t position = fed - prompt_size;
      aprh_candidate best[3] = {};
      sdk::select_top(rows.first(width), std::span(best).first(std::min(width, std::size(best))));
      for (const aprh_candidate& other : std::span(best).first(std::min(width, std::size(best)))) {
        const bool was_taken = position < reply.tokens.size() ? other.token == reply.tokens[position]
                                                              : is_stop_token(specimen, other.token);
        const float cost = given_up + best[0].logit - other.logit;
        if (!was_taken && cost < kNearTie) {
          Tokens start(reply.tokens.begin(), reply.tokens.begin() + std::ptrdiff_t(position));
          start.push_back(other.token);
          detours.emplace(cost, std::move(start));
        }
      }
    }
  });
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
  Reply reply = generate(program, specimen.model, prompt, options);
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

Answer ask(std::unique_ptr<core::Program>& program, const Specimen& specimen, const Question& question) {
  // Given enough tries, a broken model would come upon the word too.
  constexpr size_t kMostDetours = 8;
  const Reply greedy = reply_from(program, specimen, question, {});
  Answer answer{greedy.text, fault_of(question, greedy.text)};
  if (answer.fault.empty()) return answer;

  Detours detours;
  add_detours(*program, specimen, question, greedy, 0, 0, detours);
  for (size_t tries = 0; tries < kMostDetours && !detours.empty(); ++tries) {
    const auto detour = detours.extract(detours.begin());
    const Reply reply = reply_from(program, specimen, question, detour.mapped());
    sdk::debug("at a near tie of ", detour.key(), ", ", quote(question.text), " gives ", quote(reply.text));
    if (fault_of(question, reply.text).empty()) return {reply.text, "", true};
    add_detours(*program, specimen, question, reply, detour.mapped().size(), detour.key(), detours);
  }
  return answer;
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
  const auto stops = [&](core::Token token) { return is_stop_token(specimen, token); };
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

#include "libs/diagnose/tokenizer_checks.hpp"

#include <algorithm>
#include <tuple>

#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/text.hpp"
#include "aprhost/sdk/utf8.hpp"
#include "libs/chat/prompt.hpp"
#include "libs/convert/compare.hpp"
#include "libs/model/facts.hpp"
#include "libs/tokenizer/export.hpp"
#include "libs/tokenizer/reading.hpp"

namespace aprhost::diagnose {
namespace {

using sdk::concat;
using tokenizer::Definition;
using tokenizer::Vocabulary;

// Sound vocabularies have a few tokens that no merge makes.
constexpr double kMostUnreachable = 0.05;

// Plain enough for every tokenizer to give back, but for case and spaces.
constexpr const char* kPlainTexts[] = {"Hello, world! It's 3333+777 brutalist days.",
                                       "def add(a, b):\n    return a + b\n",
                                       "What is the capital of France?"};

constexpr std::string_view kAnswer = "The capital of France is Paris.";

std::string letters_of(std::string_view text) {
  std::string letters = sdk::lower_case(text);
  std::erase_if(letters, [](char c) { return c == ' ' || c == '\n'; });
  return letters;
}

void check_merges(const sdk::TokenizerDescription& description) {
  std::vector<bool> made(description.pieces.size());
  for (const aprh_merge& merge : description.merges) made[merge.result] = true;
  size_t long_count = 0;
  size_t unreachable_count = 0;
  for (size_t token = 0; token < made.size(); ++token) {
    const std::string& piece = description.pieces[token];
    const bool is_byte = piece.size() == 6 && piece.starts_with("<0x");
    if (description.flags[token] != APRH_TOKEN_LEARNED || is_byte ||
        sdk::character_at(piece, 0).bytes == piece.size())
      continue;
    ++long_count;
    unreachable_count += !made[token];
  }
  if (unreachable_count > kMostUnreachable * long_count) {
    sdk::fail(sdk::Status::kCheckFailed, "merges are lost: the ", description.merges.size(),
              " that are left cannot build ", unreachable_count, " of the ", long_count,
              " tokens that need one");
  }
}

// One part of two definitions, in the words of tokenizer::first_difference.
template <class Copy>
std::optional<std::string> difference_in(const Definition& a, const Definition& b, Copy copy) {
  Definition x;
  Definition y;
  copy(x, a);
  copy(y, b);
  return tokenizer::first_difference(x, y);
}

void copy_merges(Definition& to, const Definition& from) { to.description.merges = from.description.merges; }

// Merges that come from scores share a rank where they make one token, and a list of them cannot. So they
// agree if they are the same ones, and no two come in opposite orders.
bool merge_alike(std::vector<aprh_merge> a, std::vector<aprh_merge> b) {
  const auto parts = [](const aprh_merge& merge) {
    return std::tuple(merge.left, merge.right, merge.result);
  };
  std::ranges::sort(a, {}, parts);
  std::ranges::sort(b, {}, parts);
  if (!std::ranges::equal(a, b, {}, parts, parts)) return false;
  std::vector<std::pair<int64_t, int64_t>> ranks(a.size());
  for (size_t i = 0; i < a.size(); ++i) ranks[i] = {a[i].rank, b[i].rank};
  std::ranges::sort(ranks);
  return std::ranges::is_sorted(ranks, {}, &std::pair<int64_t, int64_t>::second);
}

std::optional<Finding> compare_merges(const Definition& a, const Definition& b) {
  const size_t in_a = a.description.merges.size();
  const size_t in_b = b.description.merges.size();
  const auto first = difference_in(a, b, copy_merges);
  if (!first || merge_alike(a.description.merges, b.description.merges)) return std::nullopt;
  if (std::min(in_a, in_b) >= (1 - kMostUnreachable) * std::max(in_a, in_b))
    return Finding{"merges", "", "", *first};
  return Finding{"merges", "lost_merges", "",
                 concat("the merge table is lost", std::min(in_a, in_b) == 0 ? "" : " in part", ": A has ",
                        in_a, " merges and B has ", in_b)};
}

// The first text, of the probes, the added tokens and each token's own, that gives other ids.
std::optional<Finding> compare_ids(const Vocabulary& a, const Vocabulary& b) {
  std::vector<std::string> texts(tokenizer::probe_texts().begin(), tokenizer::probe_texts().end());
  const sdk::TokenizerDescription& x = a.definition->description;
  const sdk::TokenizerDescription& y = b.definition->description;
  for (size_t token = 0; token < std::min(x.flags.size(), y.flags.size()); ++token) {
    if (x.flags[token] != y.flags[token]) texts.push_back(concat("a ", x.pieces[token], " b"));
  }
  for (size_t token = 0; token < a.tokenizer.size(); ++token)
    texts.push_back(a.tokenizer.decode(Tokens{static_cast<core::Token>(token)}));
  for (const std::string& text : texts) {
    const Tokens in_a = a.tokenizer.encode(text, {.add_special = true});
    const Tokens in_b = b.tokenizer.encode(text, {.add_special = true});
    if (in_a == in_b) continue;
    const size_t index =
        std::mismatch(in_a.begin(), in_a.end(), in_b.begin(), in_b.end()).first - in_a.begin();
    const auto show = [&](const Vocabulary& side, const Tokens& ids) {
      return describe_tokens(side.tokenizer,
                             {ids.begin() + index, ids.begin() + std::min(index + 2, ids.size())});
    };
    return Finding{"tokenizer", "other_ids", "",
                   concat('"', text, "\" gives, from token ", index, " on, ", show(a, in_a), " in A and ",
                          show(b, in_b), " in B")};
  }
  return std::nullopt;
}

std::string describe_stops(const Definition& definition) {
  std::vector<std::string> names;
  names.reserve(definition.stop_tokens.size());
  for (const int32_t token : definition.stop_tokens)
    names.push_back(concat(token, " '", definition.description.pieces[token], "'"));
  return names.empty() ? "nothing" : sdk::join(names);
}

// The prompt for one question, or why there is none.
std::string rendering_of(const Vocabulary& vocabulary) {
  if (vocabulary.chat_templates.empty()) return "";
  try {
    chat::Conversation conversation;
    conversation.add_text("user", "Hello");
    return chat::chat_prompt(vocabulary, conversation).text;
  } catch (const sdk::Error& error) {
    return error.what();
  }
}

// A tokenizer that fails its probes can still be read.
std::shared_ptr<const Definition> definition_of(const Specimen& specimen) {
  if (specimen.vocabulary) return specimen.vocabulary->definition;
  try {
    return std::make_shared<Definition>(
        tokenizer::Reading::of(specimen.file(), model::network_facts(specimen.file()), std::nullopt)
            .definition);
  } catch (const sdk::Error&) {
    return nullptr;
  }
}

// "The same" must not rest on tokenizers that could not be read.
Findings compare_as_stored(const sdk::Container& a, const sdk::Container& b) {
  const auto tokenizer_of = [](const sdk::Container& whole) {
    sdk::Container part{.assets = whole.assets};
    std::erase_if(part.assets, [](const sdk::Asset& asset) { return asset.name == "config.json"; });
    for (const sdk::Metadata::Entry& entry : whole.metadata) {
      if (entry.key.starts_with("tokenizer.")) part.metadata.append(entry.key, entry.value);
    }
    return part;
  };
  if (!tokenizer::has_tokenizer(a) && !tokenizer::has_tokenizer(b)) return {};
  for (const bool of_b : {true, false}) {
    const std::vector<std::string> lines =
        convert::compare_metadata(tokenizer_of(of_b ? a : b), tokenizer_of(of_b ? b : a));
    if (lines.empty()) continue;
    return {{"tokenizer", "", "",
             concat("neither loads, and they are not stored alike: in ", of_b ? "B, " : "A, ", lines[0])}};
  }
  return {};
}

// The tokens after the answer once the user has spoken again. Empty if the template allows no second turn.
std::optional<Tokens> after_earlier_answer(const Vocabulary& vocabulary, chat::Conversation conversation) {
  conversation.add_text("user", "Thank you.");
  try {
    const std::string text = chat::chat_prompt(vocabulary, conversation).text;
    const size_t answer = text.rfind(kAnswer);
    if (answer != std::string::npos) return vocabulary.tokenizer.encode(text.substr(answer + kAnswer.size()));
  } catch (const sdk::Error& error) {
    sdk::debug("a second turn does not render: ", error.what());
  }
  return std::nullopt;
}

}  // namespace

std::string check_tokenizer(const Vocabulary& vocabulary) {
  const sdk::TokenizerDescription& description = vocabulary.definition->description;
  const bool has_merges = description.algorithm.name == tokenizer::kByteBpe ||
                          description.algorithm.name == tokenizer::kSentencePieceBpe;
  if (has_merges) check_merges(description);
  for (const char* text : kPlainTexts) {
    const std::string back = vocabulary.tokenizer.decode(vocabulary.tokenizer.encode(text));
    if (letters_of(back) != letters_of(text)) {
      sdk::fail(sdk::Status::kCheckFailed, "the text \"", text, "\" comes back from its ids as \"", back,
                '"');
    }
  }
  return concat(vocabulary.tokenizer.size(), " tokens",
                has_merges ? concat(", built by ", description.merges.size(), " merges") : "", "; ",
                std::size(kPlainTexts), " texts come back from their ids");
}

std::optional<FinishedTurn> FinishedTurn::of(const Vocabulary& vocabulary) {
  if (vocabulary.chat_templates.empty()) return std::nullopt;
  chat::Conversation conversation;
  conversation.add_text("user", "What is the capital of France?");
  conversation.add_text("assistant", kAnswer);
  conversation.set_variable("add_generation_prompt", sdk::Json(false));
  const std::string text = chat::chat_prompt(vocabulary, conversation).text;
  const size_t answer = text.rfind(kAnswer);
  if (answer == std::string::npos) return std::nullopt;

  FinishedTurn turn{vocabulary.tokenizer.encode(text.substr(0, answer + kAnswer.size())),
                    vocabulary.tokenizer.encode(text.substr(answer + kAnswer.size()))};
  const auto added = std::ranges::find_if(turn.closing, [&](core::Token token) {
    return (vocabulary.definition->description.flags[token] & APRH_TOKEN_ADDED) != 0;
  });
  if (added == turn.closing.end()) return std::nullopt;
  // Some templates put a space first. What the tokenizer adds to a text of its own is not the template's.
  if (text[answer + kAnswer.size()] != vocabulary.tokenizer.piece(*added)[0]) {
    turn.before.insert(turn.before.end(), turn.closing.begin(), added);
  }
  // Phi's templates end a turn with <|end|>, and the conversation with an EOS that no reply reaches. Others
  // end the last turn with a token of its own, so the first always counts.
  auto end = turn.closing.end();
  if (const std::optional<Tokens> earlier = after_earlier_answer(vocabulary, conversation))
    end = std::max(std::ranges::mismatch(turn.closing, *earlier).in1, added + 1);
  turn.closing = Tokens(added, end);
  return turn;
}

Findings compare_tokenizers(const Specimen& a, const Specimen& b, std::vector<std::string>& notes) {
  const auto x = definition_of(a);
  const auto y = definition_of(b);
  if (!x || !y) {
    return a.vocabulary || b.vocabulary ? Findings()
                                        : compare_as_stored(a.file().container, b.file().container);
  }
  Findings findings;
  const auto pieces = difference_in(*x, *y, [](Definition& to, const Definition& from) {
    to.description.pieces = from.description.pieces;
  });
  if (pieces) findings.push_back({"vocabulary", "", "", *pieces});
  if (const auto merges = compare_merges(*x, *y)) findings.push_back(*merges);

  auto rules = difference_in(*x, *y, [](Definition& to, const Definition& from) {
    to.description = from.description;
    to.description.merges.clear();
    to.special_tokens = from.special_tokens;
  });
  if (!rules && difference_in(*x, *y, copy_merges)) rules = "the order of merges that one side ranks alike";
  const bool can_run = a.vocabulary && b.vocabulary;
  if (findings.empty() && rules) {
    std::optional<Finding> ids = can_run ? compare_ids(*a.vocabulary, *b.vocabulary) : Finding{"tokenizer"};
    if (ids) {
      ids->detail += concat(ids->detail.empty() ? "" : "; ", *rules);
      findings.push_back(*ids);
    } else {
      notes.push_back(concat("the tokenizers give the same ids for the probe texts, but differ in ", *rules));
    }
  }
  if (x->stop_tokens != y->stop_tokens) {
    findings.push_back({"stop", "wrong_eos", "",
                        concat("another EOS: a reply ends at ", describe_stops(*x), " in A and at ",
                               describe_stops(*y), " in B")});
  }

  const auto source = difference_in(
      *x, *y, [](Definition& to, const Definition& from) { to.chat_templates = from.chat_templates; });
  const std::string in_a = can_run ? rendering_of(*a.vocabulary) : "";
  const std::string in_b = can_run ? rendering_of(*b.vocabulary) : "";
  if (x->chat_templates.empty() != y->chat_templates.empty()) {
    findings.push_back({"template", "lost_template", "",
                        concat("only ", x->chat_templates.empty() ? "B" : "A", " has a chat template")});
  } else if (in_a != in_b) {
    findings.push_back({"template", "other_prompt", "",
                        concat("\"Hello\" becomes \"", in_a, "\" in A and \"", in_b, "\" in B")});
  } else if (source) {
    findings.push_back(
        {"template", "", "", concat(*source, can_run ? "; one plain question gives the same prompt" : "")});
  }
  return findings;
}

std::string describe_tokens(const core::Tokenizer& tokenizer, const Tokens& tokens) {
  std::vector<std::string> names;
  names.reserve(tokens.size());
  for (const core::Token token : tokens) names.push_back(concat(token, " '", tokenizer.piece(token), "'"));
  return names.empty() ? "none" : sdk::join(names);
}

}  // namespace aprhost::diagnose

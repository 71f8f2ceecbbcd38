// A template may change a message's text, so what it skips is found by rendering marks in place of the texts.
#include "libs/chat/whole_prompt.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>
#include <span>

#include "libs/chat/adaptation.hpp"
#include "libs/chat/arrangements.hpp"
#include "libs/chat/chat_template.hpp"
#include "libs/chat/messages.hpp"
#include "libs/tokenizer/length_gauge.hpp"

namespace aprhost::chat {
namespace {

using jinja::Text;
using jinja::Value;
using jinja::Values;

constexpr std::string_view kMark = "zqmessage";

// Empty if the template refuses the conversation.
std::optional<std::string> try_rendering(const tokenizer::Vocabulary& vocabulary,
                                         const Conversation& conversation) {
  try {
    return std::string(ChatTemplate(vocabulary, conversation).render(conversation).view().bytes());
  } catch (const jinja::LimitPassed&) {
    throw;  // Each other arrangement would take as long to fail.
  } catch (const sdk::Error&) {
    return std::nullopt;
  }
}

bool shows_names(const tokenizer::Vocabulary& vocabulary, std::string_view role) {
  Values dialogue;
  for (const std::string_view speaker : {"system", "developer", "user", "assistant", "user"}) {
    const Value message = message_of(speaker, Text("Hello"));
    if (speaker == role) {
      dialogue.push_back(with_member(message, "name", Value::of_text(kMark)));
    } else if (speaker == "user" || speaker == "assistant") {
      dialogue.push_back(message);
    }
  }
  Conversation conversation;
  conversation.replace_messages(std::move(dialogue));
  return try_rendering(vocabulary, conversation).value_or("").find(kMark) != std::string::npos;
}

Values with_names_in_text(const tokenizer::Vocabulary& vocabulary, Values all) {
  std::map<std::string, bool> is_shown;
  for (Value& message : all) {
    if (!has_speaker(message)) continue;
    const std::string role(member(message, "role").bytes());
    if (!is_shown.contains(role)) is_shown[role] = shows_names(vocabulary, role);
    if (!is_shown[role]) message = with_speaker_in_text(message);
  }
  return all;
}

// Most templates fail on a message without content.
Values with_contents(Values all) {
  for (Value& message : all) {
    if (member(message, "content").is(jinja::Kind::kNone))
      message = with_member(message, "content", Value::of_text(""));
  }
  return all;
}

// Each text will be shown, and so takes a token at least.
void require_few_texts(const Conversation& conversation) {
  const size_t count = std::ranges::count_if(conversation.messages(), [](const Value& message) {
    const Value content = member(message, "content");
    return content.truthy() && content.bytes().find_first_not_of(" \t\r\n") != std::string_view::npos;
  });
  if (count > tokenizer::far_past(conversation.max_prompt_tokens())) throw PromptTooLong(count, false);
}

class SkipFinder {
 public:
  SkipFinder(const tokenizer::Vocabulary& vocabulary, const Conversation& conversation, const Adapter& adapt)
      : vocabulary_(vocabulary), conversation_(conversation), adapt_(adapt) {}

  // The indices of the messages whose text is left out. Empty if the template refuses them.
  std::optional<std::set<size_t>> skipped(Values all) const {
    std::set<size_t> missing;
    for (size_t i = 0; i < all.size(); ++i) {
      if (!member(all[i], "content").truthy()) continue;
      all[i] = with_member(all[i], "content", Value::of_text(sdk::concat(kMark, i, 'z')));
      missing.insert(i);
    }
    Conversation marked = conversation_;
    marked.replace_messages(std::move(all));
    if (adapt_) adapt_(marked);
    const std::optional<std::string> text = try_rendering(vocabulary_, marked);
    if (!text) return std::nullopt;
    for (size_t at = text->find(kMark); at != std::string::npos; at = text->find(kMark, at + 1)) {
      missing.erase(std::strtoull(text->c_str() + at + kMark.size(), nullptr, 10));
    }
    return missing;
  }

  bool shows(const Values& all) const { return skipped(all) == std::set<size_t>(); }

 private:
  const tokenizer::Vocabulary& vocabulary_;
  const Conversation& conversation_;
  const Adapter& adapt_;
};

// Whether the user and the assistant take turns without calls, perhaps after a system message.
bool is_plain_dialogue(std::span<const Value> all) {
  if (!all.empty() && is_instruction(all[0])) all = all.subspan(1);
  for (size_t i = 0; i < all.size(); ++i) {
    if (!has_role(all[i], i % 2 == 0 ? "user" : "assistant") || !calls_of(all[i]).empty()) return false;
  }
  return true;
}

// The first turns of a plain dialogue show what a template does with all of it. chat_prompt checks a lone
// question.
bool is_evidently_shown(const Values& all, const SkipFinder& finder) {
  if (all.size() == 1) return has_role(all[0], "user");
  const size_t tried = 4 + all.size() % 2;
  return all.size() > tried && is_plain_dialogue(all) &&
         finder.shows(Values(all.begin(), all.begin() + static_cast<ptrdiff_t>(tried)));
}

bool is_unchanged(const Values& before, const Values& after) {
  return std::ranges::equal(before, after, [](const Value& a, const Value& b) { return a.is_same(b); });
}

// Each step goes further from what was sent, and keeps the steps before it.
std::optional<Values> rearranged(Values all, bool continues, const SkipFinder& finder) {
  using Step = std::function<Values(const Values&)>;
  const Step steps[] = {std::identity(),
                        with_usual_calls,
                        with_one_system_message,
                        with_later_system_as_user,
                        [&](const Values& given) { return with_alternating_turns(given, continues); },
                        with_system_in_first_turn};
  for (const Step& step : steps) {
    Values next = step(all);
    const bool is_first = &step == steps;
    if (!is_first && is_unchanged(all, next)) continue;
    all = std::move(next);
    if (!is_first && finder.shows(all)) return all;
    for (const auto move_texts : {with_text_before_calls, with_one_text_a_turn}) {
      if (Values moved = move_texts(all); !is_unchanged(all, moved) && finder.shows(moved)) return moved;
    }
  }
  return std::nullopt;
}

// The first arrangement that the template shows whole. If the template refuses the messages as they are and
// no other will do, they stay, so that its own error reaches the user.
Values arranged(const Values& all, bool continues, const SkipFinder& finder) {
  Values paired = with_calls_before_their_results(all);
  if (is_evidently_shown(paired, finder)) return paired;
  const std::optional<std::set<size_t>> skipped = finder.skipped(paired);
  if (skipped && skipped->empty()) return paired;
  if (std::optional<Values> found = rearranged(paired, continues, finder)) return *std::move(found);
  if (!skipped) return paired;
  // Without the user's own text the fault is the template's, and chat_prompt says so.
  size_t question = paired.size();
  while (question > 0 && !has_role(paired[question - 1], "user")) --question;
  if (question > 0 && skipped->contains(question - 1)) return paired;
  // The first that a rearrangement could not have helped, by its place in the request.
  const auto stuck = std::ranges::find_if(
      *skipped, [&](size_t i) { return !is_instruction(paired[i]) && calls_of(paired[i]).empty(); });
  const Value& message = paired[stuck == skipped->end() ? *skipped->begin() : *stuck];
  const auto place = std::ranges::find_if(all, [&](const Value& sent) { return sent.is_same(message); });
  throw SkippedMessage(place == all.end() ? *skipped->begin() : place - all.begin(),
                       member(message, "role").bytes());
}

}  // namespace

SkippedMessage::SkippedMessage(size_t index, std::string_view role)
    : Error(sdk::Status::kBadArgument,
            sdk::concat("'messages[", index,
                        "]' would be left out, because this model's chat template skips a ", role,
                        " message in that place")),
      index_(index) {}

Prompt whole_prompt(const tokenizer::Vocabulary& vocabulary, Conversation conversation,
                    const Adapter& adapt) {
  require_few_texts(conversation);
  if (!templates_mention(vocabulary, "developer")) rename_developer_role(conversation);
  conversation.replace_messages(with_contents(conversation.messages()));
  try {
    conversation.replace_messages(arranged(with_names_in_text(vocabulary, conversation.messages()),
                                           conversation.continues() != Continues::kNothing,
                                           SkipFinder(vocabulary, conversation, adapt)));
  } catch (const jinja::LimitPassed&) {
    // That the prompt is too long is the better reason, if it is one.
    if (adapt) adapt(conversation);
    chat_prompt(vocabulary, conversation);
    throw;
  }
  if (adapt) adapt(conversation);
  return chat_prompt(vocabulary, conversation);
}

}  // namespace aprhost::chat

// A template may change a message's text, so what it skips is found by rendering marks in place of the texts.
#include "libs/chat/whole_prompt.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>

#include "libs/chat/adaptation.hpp"
#include "libs/chat/chat_template.hpp"
#include "libs/chat/messages.hpp"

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
    const ChatTemplate chosen(vocabulary.chat_templates, vocabulary.special_tokens,
                              !conversation.tools().is(jinja::Kind::kNone));
    return std::string(chosen.render(conversation).view().bytes());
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

// "Ada: Hello". A result's name only repeats that of the function which was called.
Values with_names_in_text(const tokenizer::Vocabulary& vocabulary, Values all) {
  std::map<std::string, bool> is_shown;
  for (Value& message : all) {
    const Value name = member(message, "name");
    const Value content = member(message, "content");
    if (!name.truthy() || !name.is(jinja::Kind::kString) || !content.truthy() || is_result(message)) continue;
    const std::string role(member(message, "role").bytes());
    if (!is_shown.contains(role)) is_shown[role] = shows_names(vocabulary, role);
    if (is_shown[role]) continue;
    Text text(name.text());
    text.append(": ");
    text.append(content.text());
    message = with_member(message, "content", Value::of_text(std::move(text)));
  }
  return all;
}

size_t count_opening_system_messages(const Values& all) {
  const auto other = std::ranges::find_if(all, [](const Value& message) {
    return !has_role(message, "system") && !has_role(message, "developer");
  });
  return other - all.begin();
}

Values with_one_system_message(const Values& all) {
  const size_t count = count_opening_system_messages(all);
  if (count < 2) return all;
  Text text;
  for (size_t i = 0; i < count; ++i) append_paragraph(text, member(all[i], "content"));
  Values out = {with_member(all[0], "content", Value::of_text(std::move(text)))};
  out.insert(out.end(), all.begin() + static_cast<ptrdiff_t>(count), all.end());
  return out;
}

bool has_text_and_calls(const Value& message) {
  return member(message, "content").truthy() && !calls_of(message).empty();
}

Value without_text(const Value& message) { return with_member(message, "content", Value::of_text("")); }

Values with_text_before_calls(const Values& all) {
  Values out;
  for (const Value& message : all) {
    if (has_text_and_calls(message)) {
      out.push_back(message_of("assistant", Text(member(message, "content").text())));
      out.push_back(without_text(message));
    } else {
      out.push_back(message);
    }
  }
  return out;
}

// For a template that allows the assistant one text between two of the user's. The texts beside a turn's
// calls join the reply that ends the turn. Until there is one, they stand before the last of those calls.
Values with_one_text_a_turn(const Values& all) {
  Values out;
  Text carried;
  ptrdiff_t last_call = 0;
  for (const Value& message : all) {
    if (has_text_and_calls(message)) {
      append_paragraph(carried, member(message, "content"));
      last_call = std::ssize(out);
      out.push_back(without_text(message));
    } else if (has_role(message, "assistant") && calls_of(message).empty()) {
      append_paragraph(carried, member(message, "content"));
      out.push_back(with_member(message, "content", Value::of_text(std::exchange(carried, {}))));
    } else {
      if (has_role(message, "user") && carried.size() != 0)
        out.push_back(message_of("assistant", std::exchange(carried, {})));
      out.push_back(message);
    }
  }
  if (carried.size() != 0) out.insert(out.begin() + last_call, message_of("assistant", std::move(carried)));
  return out;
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

// The first arrangement that the template shows whole. If the template refuses the messages as they are and
// no other will do, they stay, so that its own error reaches the user.
Values arranged(const Values& all, const SkipFinder& finder) {
  const auto is_plain = [](const Value& message) {
    return has_role(message, "user") || (has_role(message, "assistant") && calls_of(message).empty());
  };
  if (std::ranges::all_of(all, is_plain)) return all;
  const std::optional<std::set<size_t>> skipped = finder.skipped(all);
  if (skipped && skipped->empty()) return all;

  Values joined = with_one_system_message(all);
  if (joined.size() != all.size() && finder.shows(joined)) return joined;
  if (std::ranges::any_of(joined, has_text_and_calls)) {
    for (const auto arrange : {with_text_before_calls, with_one_text_a_turn}) {
      if (Values moved = arrange(joined); finder.shows(moved)) return moved;
    }
  }
  if (!skipped) return all;
  // Without the user's own text the fault is the template's, and chat_prompt says so.
  size_t question = all.size();
  while (question > 0 && !has_role(all[question - 1], "user")) --question;
  if (question > 0 && skipped->contains(question - 1)) return all;
  const size_t joined_count = joined.size() == all.size() ? 0 : count_opening_system_messages(all);
  const auto stuck = std::ranges::find_if(
      *skipped, [&](size_t i) { return i >= joined_count && !has_text_and_calls(all[i]); });
  const size_t index = stuck == skipped->end() ? *skipped->begin() : *stuck;
  throw SkippedMessage(index, member(all[index], "role").bytes());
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
  if (!templates_mention(vocabulary, "developer")) rename_developer_role(conversation);
  conversation.replace_messages(arranged(with_names_in_text(vocabulary, conversation.messages()),
                                         SkipFinder(vocabulary, conversation, adapt)));
  if (adapt) adapt(conversation);
  return chat_prompt(vocabulary, conversation);
}

}  // namespace aprhost::chat

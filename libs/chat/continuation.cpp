// As in transformers, the message is rendered with a tag after its text, and the prompt is cut at the tag.
// Some templates drop or close a message's reasoning. There the text is written after the generation prompt
// instead.
#include "libs/chat/continuation.hpp"

#include <optional>

#include "aprhost/sdk/json.hpp"
#include "libs/chat/messages.hpp"
#include "libs/chat/template_traits.hpp"
#include "libs/jinja/strings.hpp"

namespace aprhost::chat {
namespace {

using jinja::kNowhere;
using jinja::Side;
using jinja::Text;
using jinja::TextView;
using jinja::Value;

// A space follows it, which shows whether the template trims the text.
constexpr std::string_view kEndTag = "zqcontinuedz";

std::string_view trimmed(TextView text, Side side = Side::kBoth) {
  return jinja::strip(text, {}, side).bytes();
}

Value text_or_empty(const Value& message, std::string_view name) {
  const Value found = member(message, name);
  return found.is(jinja::Kind::kString) ? found : Value::of_text("");
}

Conversation with_end_tag(Conversation conversation) {
  jinja::Values messages = conversation.messages();
  const auto add_tag = [&message = messages.back()](std::string_view name) {
    Text text(text_or_empty(message, name).text());
    text.append(sdk::concat(kEndTag, ' '));
    message = with_member(message, name, Value::of_text(std::move(text)));
  };
  if (conversation.continues() == Continues::kContent) {
    add_tag("content");
  } else {
    for (const char* name : kReasoningNames) add_tag(name);
  }
  conversation.replace_messages(std::move(messages));
  return conversation;
}

// Empty if the template has changed or dropped the continued text.
std::optional<Text> cut_at_end_tag(const Text& tagged, TextView continued) {
  const size_t tag = jinja::find_last(tagged.view().bytes(), kEndTag);
  if (tag == kNowhere) return std::nullopt;
  const TextView before = tagged.view().between(0, tag);
  const std::string_view solid = trimmed(before, Side::kRight);
  if (!solid.ends_with(trimmed(continued))) return std::nullopt;
  size_t end = tag;
  if (!tagged.view().bytes().substr(tag + kEndTag.size()).starts_with(' ')) {
    while (end > solid.size() && before.origin(end - 1) != core::Origin::kTemplate) --end;
  }
  return Text(before.between(0, end));
}

bool opens_reasoning(TextView text, const ReasoningMarkers& markers) {
  return !markers.start.empty() && trimmed(text).starts_with(markers.start);
}

// As the model would have written it.
Text as_reply(TextView reasoning, TextView content, Continues part, const ReasoningMarkers& markers) {
  if (part == Continues::kContent && (reasoning.empty() || markers.start.empty())) return Text(content);
  if (markers.start.empty()) {
    sdk::fail(sdk::Status::kBadArgument,
              "'continue_final_message' cannot go on from reasoning, which this model's chat template never "
              "writes");
  }
  Text text(sdk::concat(markers.start, '\n'));
  text.append(reasoning);
  if (part == Continues::kReasoning) return text;
  text.append(sdk::concat('\n', markers.end, "\n\n"));
  text.append(content);
  return text;
}

Text after_generation_prompt(Conversation conversation, const Text& reply, const ReasoningMarkers& markers,
                             const Renderer& render) {
  const jinja::Values& messages = conversation.messages();
  conversation.replace_messages(jinja::Values(messages.begin(), messages.end() - 1));
  conversation.finish_last_message();
  conversation.set_variable("add_generation_prompt", true);
  Text text = render(conversation);
  if (opens_reasoning(reply.view(), markers)) {
    // The reply's own reasoning takes the place of any that the template has opened.
    const std::vector<core::TextSpan> spans = text.spans();
    const size_t start =
        jinja::find(text.view().bytes(), markers.start, spans.empty() ? 0 : spans.back().end);
    if (start != kNowhere) text = Text(text.view().between(0, start));
  }
  text.append(reply.view());
  return text;
}

}  // namespace

Continuation render_continuation(const tokenizer::Vocabulary& vocabulary, const Conversation& conversation,
                                 const Renderer& render) {
  const Value& last = conversation.messages().back();
  const Value content = text_or_empty(last, "content");
  const Value reasoning = text_or_empty(last, "reasoning_content");
  const Continues asked = conversation.continues();
  const bool is_reply = has_role(last, "assistant");
  const ReasoningMarkers markers = is_reply ? reasoning_markers(vocabulary, Prompt()) : ReasoningMarkers();
  const bool leaves_reasoning_open =
      opens_reasoning(content.text(), markers) && jinja::find(content.bytes(), markers.end) == kNowhere;
  Continues part = leaves_reasoning_open ? Continues::kReasoning : asked;
  if (part == Continues::kContent && !content.truthy()) part = Continues::kNothing;

  if (!leaves_reasoning_open) {
    const Value& continued = asked == Continues::kContent ? content : reasoning;
    std::optional<Text> cut = cut_at_end_tag(render(with_end_tag(conversation)), continued.text());
    const bool is_whole = cut && (markers.start.empty() ||
                                  jinja::find(cut->view().bytes(), trimmed(reasoning.text())) != kNowhere);
    if (is_whole) return {*std::move(cut), part};
  }
  if (!is_reply) {
    sdk::fail(sdk::Status::kBadArgument,
              "'continue_final_message' cannot go on from the last message, which the chat template changes");
  }
  const Text reply = as_reply(reasoning.text(), content.text(), asked, markers);
  return {after_generation_prompt(conversation, reply, markers, render), part};
}

}  // namespace aprhost::chat

#include "libs/tokenizer/sample_chat.hpp"

#include <algorithm>

#include "aprhost/sdk/pieces.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/jinja/template.hpp"
#include "libs/tokenizer/markers.hpp"

namespace aprhost::tokenizer {
namespace {

// Numbers survive escaping, trimming and a change of case.
constexpr std::string_view kSampleTexts[] = {"4820571936", "9173046258", "3659180724"};
constexpr std::string_view kSampleAnswer = kSampleTexts[1];
// Every load renders the sample, so a template that never ends must not hold it up.
constexpr jinja::Limits kSampleLimits{.steps = 100'000, .created_bytes = 16 << 20, .string_bytes = 1 << 20};
constexpr size_t kMaxClosingBytes = 256;

std::string render_sample(const jinja::Template& parsed, const Definition& definition, size_t message_count) {
  using jinja::Value;
  jinja::Values messages;
  for (size_t i = 0; i < message_count; ++i) {
    jinja::Dict message;
    message.set(Value::of_text("role"), Value::of_text(i == 1 ? "assistant" : "user"));
    message.set(Value::of_text("content"), Value::of_text(kSampleTexts[i]));
    messages.push_back(Value::of_dict(std::move(message)));
  }
  jinja::Dict variables;
  for (const auto& [name, text] : definition.special_tokens)
    variables.set(Value::of_text(name), Value::of_text(text));
  variables.set(Value::of_text("messages"), Value::of_items(std::move(messages)));
  variables.set(Value::of_text("tools"), Value());
  variables.set(Value::of_text("documents"), Value());
  variables.set(Value::of_text("add_generation_prompt"), Value::of_boolean(message_count != 2));
  try {
    return std::string(parsed.render(variables, kSampleLimits).view().bytes());
  } catch (const sdk::Error&) {
    return {};  // Using the template reports that.
  }
}

// Up to the next question, if there is one.
std::string_view after_sample_answer(std::string_view text) {
  const size_t answer = text.rfind(kSampleAnswer);
  if (answer == std::string_view::npos) return {};
  text.remove_prefix(answer + kSampleAnswer.size());
  return text.substr(0, std::min(text.find(kSampleTexts[2]), kMaxClosingBytes));
}

// The tokens in the text that could end a turn, in order. The longest wins at each place, as in encoding.
std::vector<int32_t> possible_ends_in(std::string_view text, const Definition& definition) {
  const sdk::TokenizerDescription& description = definition.description;
  std::vector<int32_t> present;
  for (int32_t token = 0; token < std::ssize(description.flags) && !text.empty(); ++token) {
    if ((description.flags[token] & APRH_TOKEN_ADDED) != 0 &&
        text.find(description.pieces[token]) != std::string_view::npos && may_end_turn(description, token))
      present.push_back(token);
  }
  std::ranges::stable_sort(present, std::greater(),
                           [&](int32_t token) { return description.pieces[token].size(); });
  std::vector<int32_t> tokens;
  while (!text.empty()) {
    const auto found = std::ranges::find_if(
        present, [&](int32_t token) { return text.starts_with(description.pieces[token]); });
    if (found != present.end()) tokens.push_back(*found);
    text.remove_prefix(found != present.end() ? description.pieces[*found].size() : 1);
  }
  return tokens;
}

}  // namespace

SampleChat SampleChat::of(const Definition& definition) {
  const auto usual = definition.chat_templates.find("default");
  if (usual == definition.chat_templates.end()) return {};
  try {
    const jinja::Template parsed(sdk::without_bom(usual->second));
    return {render_sample(parsed, definition, 2), render_sample(parsed, definition, 3)};
  } catch (const sdk::Error&) {
    return {};
  }
}

int32_t SampleChat::turn_end(const Definition& definition) const {
  const std::string_view last = after_sample_answer(finished);
  const std::vector<int32_t> earlier = possible_ends_in(after_sample_answer(continued), definition);
  std::vector<int32_t> closing = possible_ends_in(last, definition);
  if (closing.empty() || (!earlier.empty() && continued.ends_with(last))) {
    // GLM ends a turn only by starting the next. What follows a question too says nothing of an answer.
    closing = earlier;
  } else if (!earlier.empty()) {
    // Phi ends the conversation with an EOS that no reply reaches. gpt-oss ends its last turn in another way
    // than the earlier ones, so the first token always counts.
    closing.erase(std::max(std::ranges::mismatch(closing, earlier).in1, closing.begin() + 1), closing.end());
  }
  auto end = std::ranges::find_first_of(closing, definition.stop_tokens);
  if (end == closing.end()) {
    end = std::ranges::find_if(closing, [&](int32_t token) {
      return (definition.description.flags[token] & APRH_TOKEN_SPECIAL) != 0;
    });
  }
  if (end == closing.end()) end = closing.begin();
  return closing.empty() || only_ends_channel(definition, *end) ? sdk::kNoToken : *end;
}

}  // namespace aprhost::tokenizer

#include "libs/chat/assistant.hpp"

#include <algorithm>
#include <mutex>

#include "aprhost/sdk/exact_json.hpp"
#include "libs/chat/adaptation.hpp"
#include "libs/chat/calls/check.hpp"
#include "libs/chat/calls/plain_schema.hpp"
#include "libs/chat/calls/reply_grammar.hpp"
#include "libs/chat/calls/syntax.hpp"
#include "libs/chat/whole_prompt.hpp"
#include "libs/grammar/token_index.hpp"

namespace aprhost::chat {
namespace {

using sdk::fail;
using sdk::Json;
using sdk::Status;
using ToolChoice = ReplyRules::ToolChoice;

Json tools_of(const Conversation& conversation) {
  return sdk::parse_exact_json(json_text(conversation.tools()).bytes());
}

bool needs_constraint(std::span<const Function> functions, const ReplyRules& rules) {
  if (rules.schema != nullptr) return true;
  if (functions.empty()) return false;
  return rules.tool_choice != ToolChoice::kAuto || !rules.parallel_calls ||
         std::any_of(functions.begin(), functions.end(),
                     [](const Function& function) { return function.is_strict; });
}

}  // namespace

class Assistant::State {
 public:
  explicit State(const tokenizer::Vocabulary& vocabulary) : vocabulary_(vocabulary) {}

  Turn prepare(Conversation conversation, ReplyRules rules) const {
    const Json tools = tools_of(conversation);
    const Functions functions = Functions::of(tools, rules);
    // A model that never learnt to call does not stop calling either.
    if (rules.forces_call() && !traits().describes_tools) rules.parallel_calls = false;
    return prepare(render(std::move(conversation), !functions.callable.empty()), functions, rules);
  }

  Prompt render(Conversation conversation, bool offers_tools) const {
    if (!offers_tools) {
      conversation.drop_tools();
    } else if (traits().loses_references || !traits().lost_parameter_names.empty()) {
      conversation.replace_tools(
          to_value(with_plain_schemas(tools_of(conversation), traits()), core::Origin::kMessage));
    }
    const auto adapt = [&](Conversation& arranged) {
      if (offers_tools || has_tool_history(arranged)) adapt_tools(arranged, traits());
    };
    return whole_prompt(vocabulary_, std::move(conversation), adapt);
  }

  Turn prepare(Prompt prompt, const Functions& functions, const ReplyRules& rules) const {
    ReplySyntax syntax{.reasoning = reasoning_markers(vocabulary_, prompt),
                       .forbidden_functions = functions.forbidden,
                       .is_json = rules.schema != nullptr,
                       .is_constrained = needs_constraint(functions.callable, rules)};
    if (!functions.callable.empty()) syntax.calls = &call_syntax();
    for (const Function& function : functions.callable) {
      grammar::Effort effort;
      syntax.functions[function.name] =
          sdk::with_subject("tools", [&] { return grammar::member_types(*function.parameters, effort); });
    }
    if (const ReasoningMarkers& markers = syntax.reasoning; !markers.end.empty()) {
      // The grammar can ask only for control tokens.
      syntax.reasoning_ends_with_token =
          syntax.is_constrained ? index()->control_token(markers.end).has_value() : is_token(markers.end);
      syntax.reasoning_starts_with_token = is_token(token_part(markers.start)) && !syntax.is_constrained;
    }
    Turn turn{.prompt = std::move(prompt)};
    if (syntax.is_constrained) {
      turn.make_constraint = constrain_reply(index(), syntax, functions.callable, rules);
      turn.find_fault = fault_finder(functions.callable, rules);
    } else if (syntax.calls != nullptr) {
      syntax.opens_with_token = is_token(syntax.calls->markers.opener);
    }
    turn.syntax = std::move(syntax);
    return turn;
  }

 private:
  bool is_token(std::string_view text) const {
    const core::Tokenizer& tokenizer = vocabulary_.tokenizer;
    return std::ranges::any_of(tokenizer.encode(text),
                               [&](core::Token token) { return tokenizer.piece(token) == text; });
  }

  const CallSyntax& call_syntax() const {
    const CallSyntax* syntax = traits().syntax;
    if (syntax == nullptr) {
      fail(Status::kBadArgument,
           "tools: the chat template has a syntax for tool calls that is not implemented");
    }
    return *syntax;
  }

  const ToolTraits& traits() const {
    const std::lock_guard lock(traits_mutex_);
    if (!traits_) traits_ = ToolTraits::of(vocabulary_);
    return *traits_;
  }

  std::shared_ptr<const grammar::TokenIndex> index() const {
    const std::lock_guard lock(index_mutex_);
    if (index_ == nullptr) index_ = std::make_shared<grammar::TokenIndex>(vocabulary_);
    return index_;
  }

  const tokenizer::Vocabulary& vocabulary_;
  // Each is made when first needed, and never changes.
  mutable std::mutex traits_mutex_;
  mutable std::optional<ToolTraits> traits_;
  mutable std::mutex index_mutex_;
  mutable std::shared_ptr<const grammar::TokenIndex> index_;
};

Assistant::Assistant(const tokenizer::Vocabulary& vocabulary) : state_(std::make_unique<State>(vocabulary)) {}
Assistant::Assistant(Assistant&&) noexcept = default;
Assistant& Assistant::operator=(Assistant&&) noexcept = default;
Assistant::~Assistant() = default;

Turn Assistant::prepare(const Conversation& conversation, const ReplyRules& rules) const {
  return state_->prepare(conversation, rules);
}

Prompt Assistant::render(const Conversation& conversation, const ReplyRules& rules) const {
  return state_->render(conversation, !Functions::of(tools_of(conversation), rules).callable.empty());
}

Turn Assistant::prepare(Prompt prompt, const ReplyRules& rules) const {
  return state_->prepare(std::move(prompt), Functions::of(nullptr, rules), rules);
}

}  // namespace aprhost::chat

#include "libs/chat/reply_grammar.hpp"

#include "aprhost/sdk/json.hpp"
#include "libs/grammar/constraint.hpp"
#include "libs/grammar/json_rules.hpp"
#include "libs/grammar/pattern.hpp"

namespace aprhost::chat {
namespace {

using grammar::Automaton;
using Id = grammar::Grammar::Id;
using ToolChoice = ReplyRules::ToolChoice;

class ReplyGrammar {
 public:
  ReplyGrammar(grammar::Grammar& grammar, const grammar::TokenIndex& index, const ReplySyntax& syntax,
               const ReplyRules& rules)
      : g_(grammar), index_(index), syntax_(syntax), rules_(rules) {}

  Id build(std::span<const Function> functions) {
    std::vector<Id> options;
    if (rules_.schema != nullptr) {
      const Id content =
          sdk::with_subject(rules_.schema_name, [&] { return grammar::json_value(g_, *rules_.schema); });
      if (!is_forced()) options.push_back(content);
    }
    if (!functions.empty()) options.push_back(calls_or_text(functions));
    const Id reply = g_.choice(std::move(options));
    // A tokenizer may put a space before the first word, and take it off again in decoding.
    const Id start = g_.pattern("^ ?$");
    const ReasoningMarkers& markers = syntax_.reasoning;
    if (markers.start.empty()) return g_.sequence({start, reply});
    const Automaton thoughts =
        syntax_.reasoning_ends_with_token ? Automaton::any() : Automaton::without(markers.end, g_.effort());
    const Id reasoning = g_.sequence({g_.text(thoughts), marker(markers.end), g_.pattern("^[ \\n]{0,4}$")});
    if (markers.started) return g_.sequence({reasoning, reply});
    return g_.sequence({start, g_.optional(g_.sequence({marker(markers.start), reasoning})), reply});
  }

 private:
  bool is_forced() const {
    return rules_.tool_choice == ToolChoice::kRequired || rules_.tool_choice == ToolChoice::kNamed;
  }

  Id literal(std::string_view text) { return g_.literal(std::string(text)); }

  // The token if there is one, which is how the model has learnt it. A word may follow it.
  Id marker(std::string_view text) {
    const size_t end = token_part(text).size();
    const std::optional<int32_t> token = index_.control_token(text.substr(0, end));
    if (!token) return literal(text);
    return end == text.size() ? g_.token(*token) : g_.sequence({g_.token(*token), literal(text.substr(end))});
  }

  Id calls_or_text(std::span<const Function> functions) {
    const Id calls = this->calls(functions);
    if (is_forced() || rules_.schema != nullptr) return calls;
    Automaton text = Automaton::without(opening_marker(syntax_.calls), g_.effort());
    if (syntax_.calls != CallSyntax::kLlama)
      return g_.sequence({g_.text(std::move(text)), g_.optional(calls)});
    const std::string_view like_a_call = R"x(^\s*\{[\s,]*"(name|type|id|parameters|arguments)")x";
    return g_.choice(
        {calls, g_.text(text.minus(grammar::compile_pattern(like_a_call, g_.effort()), g_.effort()))});
  }

  Id calls(std::span<const Function> functions) {
    std::vector<Id> options;
    for (const Function& function : functions) options.push_back(call(function.name, arguments(function)));
    const Id one = g_.choice(std::move(options));
    const Id open = marker(opening_marker(syntax_.calls));
    const auto several = [&](Id item, std::string_view separator) {
      if (!rules_.parallel_calls || rules_.tool_choice == ToolChoice::kNamed) return item;
      return g_.sequence({item, g_.repeat(g_.sequence({literal(separator), item}), 0, grammar::kUnbounded)});
    };
    switch (syntax_.calls) {
      case CallSyntax::kHermes:
      case CallSyntax::kTagged:
        return several(g_.sequence({open, literal("\n"), one, literal("\n"), marker(kCallEnd)}), "\n");
      case CallSyntax::kGemma: return several(g_.sequence({open, one, marker(kGemmaCallEnd)}), "");
      case CallSyntax::kLlama:  // Its template refuses a message with two calls.
        return g_.sequence({g_.optional(open), one});
      case CallSyntax::kGranite:
      case CallSyntax::kMistralList:
        return g_.sequence({open, g_.pattern("^ ?\\[$"), several(one, ", "), literal("]")});
      default: return several(g_.sequence({open, g_.pattern("^ ?$"), one}), "");
    }
  }

  Id call(const std::string& name, Id arguments) {
    const auto object = [&](std::string_view key, Id end) {
      return g_.sequence(
          {literal(sdk::concat(R"({"name": ")", name, "\", \"", key, "\": ")), arguments, end});
    };
    switch (syntax_.calls) {
      case CallSyntax::kTagged:
        return g_.sequence(
            {literal(sdk::concat(kFunctionStart, name, ">\n")), arguments, literal(kFunctionEnd)});
      case CallSyntax::kGemma: return g_.sequence({literal(sdk::concat(kGemmaCall, name)), arguments});
      case CallSyntax::kLlama: return object("parameters", literal("}"));
      case CallSyntax::kMistralList:
        return object("arguments", g_.pattern(R"(^(, "id": "[a-zA-Z0-9]{9}")?\}$)"));
      case CallSyntax::kMistral: return g_.sequence({literal(name), marker(kMistralArguments), arguments});
      case CallSyntax::kMistralWithId:
        return g_.sequence({literal(name),
                            g_.optional(g_.sequence({marker(kMistralId), g_.pattern("^[a-zA-Z0-9]{9}$")})),
                            marker(kMistralArguments), arguments});
      default: return object("arguments", literal("}"));
    }
  }

  Id arguments(const Function& function) {
    if (is_forced() || function.is_strict) {
      return sdk::with_subject(sdk::concat("the parameters of the function '", function.name, "'"),
                               [&] { return arguments(*function.parameters); });
    }
    if (!any_arguments_) any_arguments_ = arguments(sdk::Json::object());
    return *any_arguments_;
  }

  Id arguments(const sdk::Json& schema) {
    if (syntax_.calls == CallSyntax::kGemma)
      return grammar::terse_object(g_, schema, {kGemmaQuote, marker(kGemmaQuote)});
    if (syntax_.calls != CallSyntax::kTagged) return grammar::json_object(g_, schema);
    return grammar::tagged_members(g_, schema, {kParameterStart, kParameterEnd});
  }

  grammar::Grammar& g_;
  const grammar::TokenIndex& index_;
  const ReplySyntax& syntax_;
  const ReplyRules& rules_;
  std::optional<Id> any_arguments_;
};

}  // namespace

ConstraintMaker constrain_reply(std::shared_ptr<const grammar::TokenIndex> index, const ReplySyntax& syntax,
                                std::span<const Function> functions, const ReplyRules& rules) {
  const auto compiled = std::make_shared<grammar::Grammar>();
  const Id root = ReplyGrammar(*compiled, *index, syntax, rules).build(functions);
  compiled->settle();
  return [index = std::move(index), compiled, root] {
    return std::make_unique<grammar::GrammarConstraint>(index, compiled, root);
  };
}

}  // namespace aprhost::chat

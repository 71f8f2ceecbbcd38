#include "libs/chat/calls/reply_grammar.hpp"

#include "aprhost/sdk/json.hpp"
#include "libs/chat/calls/grammar.hpp"
#include "libs/chat/calls/syntax.hpp"
#include "libs/grammar/constraint.hpp"
#include "libs/grammar/json_rules.hpp"
#include "libs/grammar/text/pattern.hpp"

namespace aprhost::chat {
namespace {

using grammar::Automaton;
using Id = grammar::Grammar::Id;

class ReplyGrammar {
 public:
  ReplyGrammar(grammar::Grammar& grammar, const grammar::TokenIndex& index, const ReplySyntax& syntax,
               std::span<const Function> functions, const ReplyRules& rules)
      : g_(grammar),
        pieces_(grammar, index, functions, rules.allows_several_calls()),
        index_(index),
        syntax_(syntax),
        rules_(rules) {}

  Id build() {
    std::vector<Id> options;
    if (rules_.schema != nullptr) {
      const Id content =
          sdk::with_subject(rules_.schema_name, [&] { return grammar::json_value(g_, *rules_.schema); });
      if (!rules_.forces_call()) options.push_back(content);
    }
    if (syntax_.calls != nullptr) {
      calls_ = syntax_.calls->grammar(pieces_);
      options.push_back(rules_.forces_call() || rules_.schema != nullptr ? *calls_ : calls_or_text());
    }
    const Id reply = g_.choice(std::move(options));
    // A tokenizer may put a space before the first word, and take it off again in decoding.
    const Id start = g_.pattern("^ ?$");
    const ReasoningMarkers& markers = syntax_.reasoning;
    if (markers.start.empty()) return g_.sequence({start, reply});
    const Id reasoned = reasoning_and(reply);
    if (markers.started) return reasoned;
    return g_.sequence({start, g_.choice({g_.sequence({pieces_.marker(markers.start), reasoned}), reply})});
  }

 private:
  Id reasoning_and(Id reply) {
    const std::string_view end = syntax_.reasoning.end;
    const Id thoughts =
        g_.text(syntax_.reasoning_ends_with_token ? Automaton::any() : Automaton::without(end, g_.effort()));
    const Id rest = g_.sequence({pieces_.marker(end), g_.pattern("^[ \\n]{0,4}$"), reply});
    if (!may_call_in_reasoning()) return g_.sequence({thoughts, rest});
    // Calls may end the reply without an end to the reasoning, or be a draft after which it goes on.
    const Id gap = g_.pattern("^[ \\n]{0,4}$");
    const Id draft = g_.sequence({*calls_, gap, g_.pattern("^[^\\s,;\\]}]$"), thoughts});
    return g_.sequence({thoughts, g_.repeat(draft, 0, grammar::kUnbounded),
                        g_.choice({rest, *calls_, g_.sequence({*calls_, gap, rest})})});
  }

  // Only tokens tell the matcher where such calls begin.
  bool may_call_in_reasoning() const {
    return calls_ && syntax_.reasoning_ends_with_token && !syntax_.calls->opener_is_optional &&
           index_.control_token(syntax_.calls->markers.opener);
  }

  Id calls_or_text() {
    Automaton text = Automaton::without(syntax_.calls->markers.opener, g_.effort());
    if (!syntax_.calls->opener_is_optional)
      return g_.sequence({g_.text(std::move(text)), g_.optional(*calls_)});
    const std::string_view like_a_call = R"x(^\s*\{[\s,]*"(name|type|id|parameters|arguments)")x";
    return g_.choice(
        {*calls_, g_.text(text.minus(grammar::compile_pattern(like_a_call, g_.effort()), g_.effort()))});
  }

  grammar::Grammar& g_;
  CallGrammar pieces_;
  const grammar::TokenIndex& index_;
  const ReplySyntax& syntax_;
  const ReplyRules& rules_;
  std::optional<Id> calls_;
};

}  // namespace

ConstraintMaker constrain_reply(std::shared_ptr<const grammar::TokenIndex> index, const ReplySyntax& syntax,
                                std::span<const Function> functions, const ReplyRules& rules) {
  const auto compiled = std::make_shared<grammar::Grammar>();
  const Id root = ReplyGrammar(*compiled, *index, syntax, functions, rules).build();
  compiled->settle();
  return [index = std::move(index), compiled, root] {
    return std::make_unique<grammar::GrammarConstraint>(index, compiled, root);
  };
}

}  // namespace aprhost::chat

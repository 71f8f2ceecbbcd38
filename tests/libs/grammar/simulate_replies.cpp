// simulate_replies MODEL answers one case per line of stdin. A case has an OpenAI-style "request", perhaps a
// "template" in place of the model's, and any of these, which the answer has too:
//
//   "walks": a count of replies to draw at random under the constraint, leaning to the "favoured" texts. A
//     finished one has the "fault" that the check of a reply finds, or null
//   "accepts": texts, for each of which it says whether the constraint lets it through and end
//   "parses": texts to read whole, cut in two at every character, and cut at all of them. No token
//     reaches across a "¦", which is not part of the text. A "✂" at the end stands for the token limit.
//     "cuts": false leaves out the cuts in two, and "random_cuts" is a count of other ways to cut
//   "holds": texts, for each of which it gives the most bytes that the parser holds back at any time
//   "masks": a count of steps at which to compare the mask of the request's schema with a test of each token
//   "work": a text, for which it counts the steps of "compiling" the request's schema and of "masking"
//
// The answer also has the "prompt", or else "status" and "error".
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>

#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/utf8.hpp"
#include "libs/chat/assistant.hpp"
#include "libs/grammar/constraint.hpp"
#include "libs/grammar/json_rules.hpp"
#include "libs/openai/rule_fields.hpp"
#include "tests/support/support.hpp"

namespace aprhost::chat {
namespace {

using core::Token;
using sdk::Json;

constexpr size_t kPaddedIds = 70;
constexpr size_t kMaxSteps = 600;

void check(bool holds, std::string_view what) {
  if (!holds) throw std::logic_error(std::string(what));
}

ReplyRules rules_of(const Json& request) {
  openai::Fields fields(request);
  ReplyRules rules;
  openai::read_tool_rules(fields, rules);
  openai::read_schema(fields, rules);
  return rules;
}

// Adds up the deltas as a client would.
Json parse(const ReplySyntax& syntax, const std::vector<std::string>& tokens,
           const std::vector<std::string_view>& pieces, bool is_cut) {
  ReplyParser parser(syntax);
  for (const std::string& token : tokens) parser.note_token(token);
  const auto ending = is_cut ? ReplyParser::Ending::kCut : ReplyParser::Ending::kStopped;
  Reply sum;
  for (size_t i = 0; i <= pieces.size(); ++i) {
    for (const Delta& delta : i < pieces.size() ? parser.push(pieces[i]) : parser.finish(ending)) {
      check(!delta.text.empty() && sdk::valid_utf8_bytes(delta.text) == delta.text.size(), "a broken delta");
      if (delta.kind == Delta::Kind::kContent) sum.content += delta.text;
      if (delta.kind == Delta::Kind::kReasoning) sum.reasoning += delta.text;
      if (delta.kind == Delta::Kind::kArguments) sum.calls.at(delta.index).arguments += delta.text;
      if (delta.kind != Delta::Kind::kCall) continue;
      check(delta.index == sum.calls.size() && (sum.calls.empty() || sum.calls.back().id != delta.id),
            "a call with a wrong index or id");
      sum.calls.push_back({delta.id, delta.text});
    }
  }
  const auto describe = [](const Reply& reply) {
    Json calls = Json::array();
    for (const ToolCall& call : reply.calls) calls.push_back(Json::array({call.name, call.arguments}));
    return Json{{"content", reply.content}, {"reasoning", reply.reasoning}, {"calls", calls}};
  };
  check(describe(sum) == describe(parser.reply()), "the deltas do not add up to the reply");
  return describe(sum);
}

class Case {
 public:
  Case(const tokenizer::Vocabulary& vocabulary, const Assistant& assistant, const Json& given)
      : vocabulary_(vocabulary),
        given_(given),
        rules_(rules_of(given.at("request"))),
        turn_(assistant.prepare(Conversation::from_json(given.at("request")), rules_)),
        logits_(vocabulary.tokenizer.size() + kPaddedIds),
        favoured_(vocabulary.stop_tokens),
        random_(given.value("seed", 0)) {
    for (const std::string& text : texts("favoured"))
      favoured_.push_back(vocabulary.tokenizer.encode(text).back());
  }

  Json answer() {
    Json result = {{"prompt", turn_.prompt.text}, {"tokens", turn_.prompt.tokens}};
    result["constrained"] = turn_.make_constraint != nullptr;
    for (int i = 0; i < given_.value("walks", 0); ++i) result["walks"].push_back(walk());
    for (const std::string& text : texts("accepts")) result["accepts"].push_back(accepts(text));
    for (const std::string& text : texts("parses")) result["parses"].push_back(parse_at_every_cut(text));
    for (const std::string& text : texts("holds")) result["holds"].push_back(most_held(text));
    if (given_.contains("masks")) result["masks"] = compare_masks(given_["masks"]);
    if (given_.contains("work")) result["work"] = count_work(given_["work"]);
    return result;
  }

 private:
  std::vector<std::string> texts(const char* name) const {
    return given_.value(name, std::vector<std::string>());
  }

  std::vector<std::string> texts_of(const std::vector<Token>& tokens) const {
    core::Tokenizer::Decoder decoder = vocabulary_.tokenizer.decoder();
    std::vector<std::string> texts;
    texts.reserve(tokens.size());
    for (const Token token : tokens) texts.push_back(decoder.push(token));
    return texts;
  }

  bool is_stop(Token token) const {
    return std::count(vocabulary_.stop_tokens.begin(), vocabulary_.stop_tokens.end(), token) != 0;
  }

  void mask(engine::Constraint& constraint) {
    std::memset(logits_.data(), 0, logits_.size() * sizeof(float));
    constraint.mask(logits_);
  }

  // The small vocabularies start with their single bytes, which reach the most corners.
  Token draw() {
    std::vector<Token> pool;
    const uint64_t kind = random_() % 4;
    for (const Token token : favoured_) {
      if (kind == 0 && logits_[token] == 0) pool.push_back(token);
    }
    const float* logits = logits_.data();
    for (const size_t count : {kind == 1 ? size_t{256} : 0, logits_.size()}) {
      if (!pool.empty()) break;
      for (size_t token = 0; token < count; ++token) {
        if (logits[token] == 0) pool.push_back(static_cast<Token>(token));
      }
    }
    return pool.at(random_() % std::max<size_t>(pool.size(), 1));
  }

  Json walk() {
    const auto constraint = turn_.make_constraint();
    std::vector<Token> tokens;
    while (tokens.size() < kMaxSteps) {
      mask(*constraint);
      const Token token = draw();
      if (is_stop(token)) break;
      constraint->accept(token);
      tokens.push_back(token);
    }
    const std::string text = vocabulary_.tokenizer.decode(tokens);
    Json result = parse(turn_.syntax, texts_of(tokens), {text}, tokens.size() == kMaxSteps);
    if (tokens.size() < kMaxSteps) result["fault"] = fault_of(result);
    result.update({{"text", text}, {"tokens", tokens}, {"finished", tokens.size() < kMaxSteps}});
    return result;
  }

  Json fault_of(const Json& described) const {
    Reply reply{.content = described["content"]};
    for (const Json& call : described["calls"])
      reply.calls.push_back({.name = call[0], .arguments = call[1]});
    const std::optional<std::string> fault = turn_.find_fault ? turn_.find_fault(reply) : std::nullopt;
    return fault ? Json(*fault) : Json();
  }

  bool accepts(const std::string& text) {
    const auto constraint = turn_.make_constraint();
    for (const Token token : vocabulary_.tokenizer.encode(text)) {
      mask(*constraint);
      if (logits_[token] != 0) return false;
      constraint->accept(token);
    }
    mask(*constraint);
    return logits_[vocabulary_.stop_tokens.at(0)] == 0;
  }

  Json parse_at_every_cut(std::string_view given) {
    constexpr std::string_view kBorder = "¦";
    constexpr std::string_view kLimit = "✂";
    const bool is_cut = given.ends_with(kLimit);
    if (is_cut) given.remove_suffix(kLimit.size());
    std::string joined;
    std::vector<Token> ids;
    for (size_t start = 0, end = 0; start < given.size(); start = end + kBorder.size()) {
      end = std::min(given.find(kBorder, start), given.size());
      joined += given.substr(start, end - start);
      for (const Token id : vocabulary_.tokenizer.encode(given.substr(start, end - start))) ids.push_back(id);
    }
    const std::string_view text = joined;
    const std::vector<std::string> tokens = texts_of(ids);
    Json whole = parse(turn_.syntax, tokens, {text}, is_cut);
    std::vector<std::string_view> characters;
    for (size_t cut = 0; cut < text.size(); cut += characters.back().size()) {
      characters.push_back(text.substr(cut, sdk::character_at(text, cut).bytes));
      if (!given_.value("cuts", true)) continue;
      check(parse(turn_.syntax, tokens, {text.substr(0, cut), text.substr(cut)}, is_cut) == whole,
            "a cut changes the reply");
    }
    check(parse(turn_.syntax, tokens, characters, is_cut) == whole, "cutting everywhere changes the reply");
    for (int i = 0; i < given_.value("random_cuts", 0); ++i) {
      std::vector<std::string_view> pieces;
      for (const std::string_view character : characters) {
        if (pieces.empty() || random_() % 6 == 0) pieces.emplace_back(character.data(), 0);
        pieces.back() = {pieces.back().data(), pieces.back().size() + character.size()};
      }
      check(parse(turn_.syntax, tokens, pieces, is_cut) == whole, "random cuts change the reply");
    }
    return whole;
  }

  size_t most_held(const std::string& text) const {
    ReplyParser parser(turn_.syntax);
    size_t most = 0;
    for (const std::string& token : texts_of(vocabulary_.tokenizer.encode(text))) {
      parser.note_token(token);
      parser.push(token);
      most = std::max(most, parser.held_bytes());
    }
    return most;
  }

  // Gives the number of steps compared. A small "cache_bytes" makes the constraint drop its cache often.
  size_t compare_masks(size_t step_count) {
    const auto index = std::make_shared<grammar::TokenIndex>(vocabulary_);
    const auto rules = std::make_shared<grammar::Grammar>();
    const grammar::Grammar::Id root = grammar::json_value(*rules, *rules_.schema);
    grammar::GrammarConstraint constraint(index, rules, root, given_.at("cache_bytes"));
    grammar::Matcher matcher(*rules);
    grammar::Matcher::State state = matcher.start(root);
    const auto after = [&](Token token) {
      matcher.renew_allowance();
      grammar::Matcher::State next = index->bytes(token).empty() ? grammar::Matcher::kDead : state;
      for (const char byte : index->bytes(token)) next = matcher.after_byte(next, static_cast<uint8_t>(byte));
      return next;
    };
    // Such a token is also forbidden if the text is a repeat.
    const auto ends_distinct_text = [&](Token token) {
      grammar::Matcher::State next = state;
      return std::ranges::any_of(index->bytes(token), [&](char byte) {
        const bool was_inside = matcher.focus(next).is_distinct;
        next = matcher.after_byte(next, static_cast<uint8_t>(byte));
        return was_inside && !matcher.focus(next).is_distinct;
      });
    };
    for (size_t step = 0; step < step_count; ++step) {
      mask(constraint);
      for (Token token = 0; token < static_cast<Token>(logits_.size()); ++token) {
        const bool allowed =
            is_stop(token) ? matcher.is_complete(state) : after(token) != grammar::Matcher::kDead;
        if (allowed && logits_[token] != 0 && ends_distinct_text(token)) continue;
        check(logits_[token] == (allowed ? 0 : -INFINITY), "a mask is wrong");
      }
      const Token token = draw();
      if (is_stop(token)) return step + 1;
      constraint.accept(token);
      state = after(token);
    }
    return step_count;
  }

  Json count_work(const std::string& text) {
    const auto rules = std::make_shared<grammar::Grammar>();
    const grammar::Grammar::Id root = grammar::json_value(*rules, *rules_.schema);
    grammar::GrammarConstraint constraint(std::make_shared<grammar::TokenIndex>(vocabulary_), rules, root);
    size_t steps = 0;
    for (const Token token : vocabulary_.tokenizer.encode(text)) {
      mask(constraint);
      steps += constraint.steps();
      constraint.accept(token);
    }
    return {{"compiling", rules->effort().spent()}, {"masking", steps}};
  }

  const tokenizer::Vocabulary& vocabulary_;
  const Json& given_;
  const ReplyRules rules_;
  const Turn turn_;
  std::vector<float> logits_;
  std::vector<Token> favoured_;
  std::mt19937_64 random_;
};

void serve(const std::string& path) {
  const core::ModelFile file = core::ModelFile::open(test::registry(), path);
  tokenizer::Vocabulary vocabulary = tokenizer::Vocabulary::load(test::registry(), file, {}, {});
  Assistant assistant(vocabulary);
  char* line = nullptr;
  for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
    Json result;
    try {
      const Json given = sdk::parse_json(line);
      if (given.contains("template") && given["template"] != vocabulary.chat_templates["default"]) {
        vocabulary = tokenizer::Vocabulary::load(test::registry(), file, {}, {});  // It keeps what it parsed.
        vocabulary.chat_templates = {{"default", given["template"]}};
        assistant = Assistant(vocabulary);
      }
      result = Case(vocabulary, assistant, given).answer();
    } catch (const sdk::Error& error) {
      result = {{"status", static_cast<int>(error.status())}, {"error", error.what()}};
    }
    std::puts(result.dump().c_str());
  }
  std::free(line);
}

}  // namespace
}  // namespace aprhost::chat

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  aprhost::chat::serve(argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}

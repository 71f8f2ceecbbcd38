// Tokenizers: what holds for any algorithm, on the first of the user's models that the plugin matches.
#include <algorithm>

#include "aprhost/sdk/text.hpp"
#include "aprhost/sdk/threads.hpp"
#include "core/checker.hpp"
#include "libs/conform/random.hpp"
#include "libs/conform/suite.hpp"
#include "libs/model/facts.hpp"
#include "libs/tokenizer/export.hpp"
#include "libs/tokenizer/reading.hpp"

namespace aprhost::conform {
namespace {

using core::Token;
using sdk::concat;
using Tokens = std::vector<Token>;

constexpr const char* kTexts[] = {"",
                                  " ",
                                  "Hello world",
                                  "  two  spaces\tand\r\n\nlines ",
                                  "3333+777 isn't 4 \u00BD",
                                  "cafe\u0301 \u00E4\u00F6\u00FC\u00DF",
                                  "\u4F60\u597D\u3000\U0001F980\U0001F469\u200D\U0001F4BB"};

std::string in_quotes(std::string_view text) { return concat('"', sdk::printable(text), '"'); }

Fault are_same(const Tokens& actual, const Tokens& expected) {
  return actual == expected
             ? Fault()
             : concat("the ids are [", sdk::join(actual), "], not [", sdk::join(expected), ']');
}

struct Match {
  const core::ModelFile& model;
  core::ModelManifest manifest;
  std::shared_ptr<const sdk::TokenizerDescription> description;
  core::Permit permit;
};

Match find_match(const Subject& subject) {
  std::string reasons;
  for (const core::ModelFile& model : subject.models) {
    if (!tokenizer::has_tokenizer(model.container)) continue;
    auto reading = tokenizer::Reading::of(model, model::network_facts(model), subject.manifest_path);
    if (reading.manifest.plugin.empty()) reading.manifest.plugin = subject.plugin.id;
    const core::Checker checker(subject.plugins, reading.manifest);
    const auto verdict = std::ranges::find(checker.verdicts(), &subject.plugin, &core::Verdict::plugin);
    if (verdict->usable) {
      return {model, reading.manifest,
              std::make_shared<sdk::TokenizerDescription>(std::move(reading.definition.description)),
              checker.permit()};
    }
    reasons += concat("; for ", model.path, ' ', verdict->reason);
  }
  throw Skip{concat("it needs a --model that matches it", reasons)};
}

class Bench {
 public:
  explicit Bench(const Subject& subject)
      : subject_(subject), match_(find_match(subject)), tokenizer_(match_.permit, match_.description) {}

  // Ids that another implementation gave: the probes of a converted file, and the installed plugin.
  void agrees_with_others(Result& result) const {
    const size_t probes = tokenizer::replay_probes(match_.model.container, tokenizer_);
    core::ModelManifest unpinned = match_.manifest;
    unpinned.plugin.clear();
    const core::Checker checker(subject_.installed, unpinned);
    const auto verdict = std::ranges::find(checker.verdicts(), true, &core::Verdict::usable);
    if (verdict == checker.verdicts().end() ||
        verdict->plugin->library_path == subject_.plugin.library_path) {
      if (probes == 0) throw Skip{"the model has no probes, and no other plugin implements its tokenizer"};
      return;
    }
    const core::Tokenizer other(checker.permit(), match_.description);
    for (const std::string& text : texts()) {
      const Tokens tokens = other.encode(text);
      result.expect(are_same(tokenizer_.encode(text), tokens), in_quotes(text));
      result.expect(unless(tokenizer_.decode(tokens) == other.decode(tokens), "it decodes to another text"),
                    in_quotes(text));
    }
  }

  // No pipeline changes lower-case letters, whatever it does to the spaces between them.
  void keeps_letters(Result& result) const {
    std::vector<std::string_view> words;
    for (const Token token : tokens_with(APRH_TOKEN_LEARNED)) {
      const std::string_view piece = tokenizer_.piece(token);
      if (!piece.empty() && std::ranges::all_of(piece, [](char c) { return c >= 'a' && c <= 'z'; }))
        words.push_back(piece);
    }
    if (words.empty()) throw Skip{"the vocabulary has no word of lower-case letters"};
    Random random(1);
    for (size_t count = 1; count < 20; ++count) {
      std::vector<std::string_view> chosen(count);
      for (std::string_view& word : chosen) word = words[random.below(words.size())];
      const std::string text = sdk::join(chosen, " ");
      const std::string back = tokenizer_.decode(tokenizer_.encode(text));
      std::string letters = back;
      std::erase(letters, ' ');
      if (letters != sdk::join(chosen, ""))
        result.expect(concat("it comes back as ", in_quotes(back)), in_quotes(text));
    }
  }

  void adds_special_tokens_on_request(Result& result) const {
    for (const std::string& text : texts()) {
      Tokens expected = description().prefix;
      for (const Tokens& part : {tokenizer_.encode(text), description().suffix})
        expected.insert(expected.end(), part.begin(), part.end());
      result.expect(are_same(tokenizer_.encode(text, {.add_special = true}), expected), in_quotes(text));
    }
  }

  void finds_control_tokens_only_in_the_template(Result& result) const {
    Tokens specials = tokens_with(APRH_TOKEN_SPECIAL);
    if (description().algorithm.has("unk_id"))
      std::erase(specials, description().algorithm.integer("unk_id"));
    if (specials.empty()) throw Skip{"the vocabulary has no special token"};
    specials.resize(std::min<size_t>(specials.size(), 100));
    for (const Token token : specials) {
      const std::string text = concat("a ", tokenizer_.piece(token), " b");
      const auto found = [&](size_t begin, core::Origin origin) {
        const core::TextSpan span = {begin, text.size(), origin};
        return std::ranges::count(tokenizer_.encode(text, {.spans = {&span, 1}}), token) != 0;
      };
      result.expect(
          unless(found(text.size() - 1, core::Origin::kMessage), "not found in the template's text"),
          in_quotes(text));
      for (const core::Origin origin : {core::Origin::kAssistant, core::Origin::kMessage})
        result.expect(unless(!found(0, origin), "a message made a control token"), in_quotes(text));
    }
  }

  void streams_are_independent(Result& result) const {
    const std::vector<std::string> all = texts();
    for (size_t i = 1; i < all.size(); ++i) {
      const Tokens tokens[] = {tokenizer_.encode(all[i - 1]), tokenizer_.encode(all[i])};
      core::Tokenizer::Decoder streams[] = {tokenizer_.decoder(), tokenizer_.decoder()};
      std::string decoded[2];
      for (size_t step = 0; step < std::max(tokens[0].size(), tokens[1].size()); ++step) {
        for (const int s : {0, 1})
          decoded[s] += step < tokens[s].size() ? streams[s].push(tokens[s][step]) : "";
      }
      for (const int s : {0, 1}) decoded[s] += streams[s].finish();
      for (const int s : {0, 1}) {
        if (const std::string alone = tokenizer_.decode(tokens[s]); decoded[s] != alone)
          result.expect(concat("beside another stream it is ", in_quotes(decoded[s])), in_quotes(alone));
      }
    }
  }

  void threads_agree(Result& result) const {
    const std::vector<std::string> all = texts();
    const auto run = [&](const core::Tokenizer& tokenizer) {
      std::vector<std::pair<Tokens, std::string>> results;
      for (size_t i = 0; i < 20 * all.size(); ++i) {
        const Tokens tokens = tokenizer.encode(all[i % all.size()]);
        results.emplace_back(tokens, tokenizer.decode(tokens));
      }
      return results;
    };
    // A second one, so that the threads find any cache empty.
    const auto expected = run(core::Tokenizer(match_.permit, match_.description));
    std::vector<Fault> faults(8);
    sdk::parallel_for(faults.size(), faults.size(), [&](uint64_t i) {
      faults[i] = unless(run(tokenizer_) == expected, "ids or text differ from those of one thread alone");
    });
    for (const Fault& fault : faults) result.expect(fault);
  }

  // The host refuses an id outside the vocabulary, and a crash fails the check.
  void takes_long_runs(Result&) const {
    for (const char character : {'A', '.', ' ', '\n'})
      tokenizer_.decode(tokenizer_.encode(std::string(50000, character)));
  }

  void refuses_an_unknown_attribute(Result& result) const {
    for (size_t i = 0; i <= description().steps.size(); ++i) {
      const auto changed = std::make_shared<sdk::TokenizerDescription>(description());
      sdk::Step& step = i < changed->steps.size() ? changed->steps[i] : changed->algorithm;
      step.attributes["from_the_future"] = "true";
      Findings opening;
      opening.attempt([&] { const core::Tokenizer opened(match_.permit, changed); });
      result.expect(unless(!opening.faults().empty(), "it ignored the attribute 'from_the_future'"),
                    step.name);
    }
  }

 private:
  const sdk::TokenizerDescription& description() const { return *match_.description; }

  Tokens tokens_with(uint8_t flag) const {
    Tokens tokens;
    for (Token token = 0; token < std::ssize(description().flags); ++token) {
      if ((description().flags[token] & flag) != 0) tokens.push_back(token);
    }
    return tokens;
  }

  // The fixed ones, and some of the vocabulary's own.
  std::vector<std::string> texts() const {
    std::vector<std::string> all(std::begin(kTexts), std::end(kTexts));
    const Tokens known = tokens_with(APRH_TOKEN_LEARNED | APRH_TOKEN_ADDED);
    Random random(2);
    for (size_t count = 1; count < 30; ++count) {
      Tokens tokens(count);
      for (Token& token : tokens) token = known[random.below(known.size())];
      all.push_back(tokenizer_.decode(tokens));
    }
    return all;
  }

  const Subject& subject_;
  Match match_;
  core::Tokenizer tokenizer_;
};

}  // namespace

std::vector<Check> tokenizer_checks(const Subject& subject) {
  const auto on_bench = [&](void (Bench::*check)(Result&) const) {
    return [&subject, check](Result& result) { (Bench(subject).*check)(result); };
  };
  return {
      {"Loads", [&](Result&) { const Bench loaded(subject); }},
      {"AgreesWithOthers", on_bench(&Bench::agrees_with_others)},
      {"KeepsLetters", on_bench(&Bench::keeps_letters)},
      {"AddsSpecialTokensOnRequest", on_bench(&Bench::adds_special_tokens_on_request)},
      {"FindsControlTokensOnlyInTheTemplate", on_bench(&Bench::finds_control_tokens_only_in_the_template)},
      {"StreamsAreIndependent", on_bench(&Bench::streams_are_independent)},
      {"ThreadsAgree", on_bench(&Bench::threads_agree)},
      {"TakesLongRuns", on_bench(&Bench::takes_long_runs)},
      {"RefusesAnUnknownAttribute", on_bench(&Bench::refuses_an_unknown_attribute)}};
}

}  // namespace aprhost::conform

#include "plugins/tokenizers/pipeline/pre_tokenizer.hpp"

#include "aprhost/sdk/pieces.hpp"
#include "plugins/tokenizers/pipeline/pattern.hpp"
#include "plugins/tokenizers/pipeline/unicode.hpp"

namespace aprhost::tokenizers {

class PreTokenizer::Rest {
 public:
  Rest(std::span<const Stage> stages, const WordSink& sink) : stages_(stages), sink_(sink) {}

  void operator()(std::string_view text, bool first) const {
    if (text.empty()) return;
    if (stages_.empty()) return sink_(text);
    stages_.front()(text, first, Rest(stages_.subspan(1), sink_));
  }

 private:
  std::span<const Stage> stages_;
  const WordSink& sink_;
};

namespace {

using Rest = PreTokenizer::Rest;
using Splitter = PreTokenizer::Stage;
using sdk::Status;

constexpr std::string_view kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// What becomes of a match.
enum class Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

Behavior behavior_of(const sdk::Step& step) {
  constexpr std::string_view kNames[] = {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext",
                                         "Contiguous"};
  for (size_t i = 0; i < std::size(kNames); ++i) {
    if (step.text("behavior") == kNames[i]) return static_cast<Behavior>(i);
  }
  sdk::fail(Status::kCannotLoad, step.name, " has the unknown behavior '", step.text("behavior"), "'");
}

bool joins(Behavior behavior, bool previous_matches, bool matches) {
  switch (behavior) {
    case Behavior::kMergedWithPrevious: return matches && !previous_matches;
    case Behavior::kMergedWithNext: return previous_matches && !matches;
    case Behavior::kContiguous: return matches == previous_matches;
    default: return false;
  }
}

Splitter splitter(Pattern pattern, Behavior behavior, bool invert = false) {
  return
      [pattern = std::move(pattern), behavior, invert](std::string_view text, bool first, const Rest& rest) {
        size_t begin = 0;  // The word so far is [begin, end).
        size_t end = 0;
        bool previous_matches = false;
        const auto extend = [&](size_t next_end, bool matches) {
          if (!joins(behavior, previous_matches, matches)) {
            rest(text.substr(begin, end - begin), first && begin == 0);
            begin = behavior == Behavior::kRemoved && matches ? next_end : end;
          }
          end = next_end;
          previous_matches = matches;
        };
        for (Pattern::Search search(pattern, text); search.next();) {
          if (search.begin != end) extend(search.begin, invert);
          extend(search.end, !invert);
        }
        if (end != text.size()) extend(text.size(), invert);
        rest(text.substr(begin, end - begin), first && begin == 0);
      };
}

Splitter prefixer(std::string prefix, bool only_first) {
  return [prefix = std::move(prefix), only_first](std::string_view text, bool first, const Rest& rest) {
    if (text.starts_with(prefix) || (only_first && !first)) return rest(text, first);
    rest(sdk::concat(prefix, text), first);
  };
}

}  // namespace

PreTokenizer::PreTokenizer(std::span<const sdk::Step> steps) {
  // Steps after ByteLevel see its alphabet. Where there are none, the bytes need not be spelled at all.
  bool byte_level = false;
  bool spelled = false;
  for (const sdk::Step& step : steps) {
    if (!step.name.starts_with("pre_tokenizer.")) continue;
    if (byte_level && (step.name == "pre_tokenizer.ByteLevel" || step.name == "pre_tokenizer.Metaspace")) {
      sdk::fail(Status::kCannotLoad, step.name, " after pre_tokenizer.ByteLevel is not supported");
    }
    if (byte_level && !spelled) {
      stages_.emplace_back([](std::string_view text, bool first, const Rest& rest) {
        rest(sdk::to_byte_alphabet(text), first);
      });
      spelled = true;
    }
    add(step);
    byte_level |= step.name == "pre_tokenizer.ByteLevel";
  }
  if (spelled) {
    stages_.emplace_back([](std::string_view text, bool first, const Rest& rest) {
      rest(sdk::from_byte_alphabet(text).value(), first);
    });
  }
}

void PreTokenizer::add(const sdk::Step& step) {
  const std::string_view name = std::string_view(step.name).substr(step.name.find('.') + 1);
  if (name == "ByteLevel") return add_byte_level(step);
  if (name == "Metaspace") return add_metaspace(step);
  if (name == "Split") {
    step.allow_only({"string", "regex", "behavior", "invert"});
    stages_.push_back(splitter(Pattern::of_step(step), behavior_of(step), step.flag("invert")));
  } else if (name == "CharDelimiterSplit") {
    step.allow_only({"delimiter"});
    stages_.push_back(splitter(Pattern::literal(step.text("delimiter")), Behavior::kRemoved));
  } else if (name == "Digits") {
    step.allow_only({"individual_digits"});
    stages_.push_back(splitter(Pattern::characters(is_numeric),
                               step.flag("individual_digits") ? Behavior::kIsolated : Behavior::kContiguous));
  } else if (name == "Punctuation") {
    step.allow_only({"behavior"});
    stages_.push_back(splitter(Pattern::characters(is_punctuation), behavior_of(step)));
  } else if (name == "Whitespace") {
    step.allow_only({});
    stages_.push_back(
        splitter(Pattern::regex(R"([\w\u200C\u200D]+|[^\w\u200C\u200D\s]+)"), Behavior::kRemoved, true));
  } else if (name == "WhitespaceSplit" || name == "BertPreTokenizer") {
    step.allow_only({});
    stages_.push_back(splitter(Pattern::characters(is_whitespace), Behavior::kRemoved));
    if (name == "BertPreTokenizer") {
      stages_.push_back(splitter(Pattern::characters(is_punctuation), Behavior::kIsolated));
    }
  } else {
    sdk::fail(Status::kCannotLoad, "unknown step ", step.name);
  }
}

void PreTokenizer::add_byte_level(const sdk::Step& step) {
  step.allow_only({"add_prefix_space", "use_regex"});
  if (step.flag("add_prefix_space")) stages_.push_back(prefixer(" ", false));
  if (step.flag("use_regex"))
    stages_.push_back(splitter(Pattern::regex(kByteLevelPattern), Behavior::kIsolated));
}

void PreTokenizer::add_metaspace(const sdk::Step& step) {
  step.allow_only({"replacement", "prepend_scheme", "split"});
  const std::string& mark = step.text("replacement");
  const std::string& scheme = step.text("prepend_scheme");
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    sdk::fail(Status::kCannotLoad, step.name, " has the unknown prepend_scheme '", scheme, "'");
  }
  stages_.emplace_back([mark](std::string_view text, bool first, const Rest& rest) {
    rest(sdk::replace_all(text, " ", mark), first);
  });
  if (scheme != "never") stages_.push_back(prefixer(mark, scheme == "first"));
  if (step.flag("split")) stages_.push_back(splitter(Pattern::literal(mark), Behavior::kMergedWithNext));
}

void PreTokenizer::split(std::string_view text, bool first, const WordSink& sink) const {
  Rest(stages_, sink)(text, first);
}

}  // namespace aprhost::tokenizers

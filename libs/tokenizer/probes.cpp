// The aprhost.probes entry: texts, and the ids that they had when the file was written.
#include "aprhost/sdk/text.hpp"
#include "libs/tokenizer/entries.hpp"
#include "libs/tokenizer/export.hpp"
#include "libs/tokenizer/json.hpp"

namespace aprhost::tokenizer {
namespace {

using sdk::concat;
using sdk::Status;

constexpr size_t kMaxProbedAddedTokens = 32;

constexpr std::string_view kProbeTexts[] = {
    "Hello world, it's a brutalist TEST. I'VE seen camelCaseWords!",
    " leading space,  two,   three\ttab \n\n  newlines\r\n ", "3333+777=4110, 1234567.89  1 \u00BD x\u00B2",
    "for (int i = 0; i < n; ++i) {\n        sum += a[i]/2;  // ok\n}\n",
    "\u00E4\u00F6\u00FC\u00DF cafe\u0301 \uFB01n C\u1EEDa Vi\u1EC7t \u041F\u0440\u0438\u0432\u0435\u0442",
    // NOLINTNEXTLINE(bugprone-suspicious-missing-comma): one text on two lines.
    "\u4F60\u597D\uFF0C\u4E16\u754C \u3053\u3093\u306B\u3061\u306F \uD55C\uAD6D\uC5B4 "
    "\u0928\u092E\u0938\u094D\u0924\u0947",
    "\U0001F999 \U0001F468\u200D\U0001F469\u200D\U0001F467"};

Json make_probes(const Vocabulary& vocabulary) {
  const Description& description = vocabulary.definition->description;
  std::vector<std::string> texts(std::begin(kProbeTexts), std::end(kProbeTexts));
  std::string& added = texts.emplace_back();
  for (size_t token = 0, count = 0; token < description.pieces.size() && count < kMaxProbedAddedTokens;
       ++token) {
    if ((description.flags[token] & APRH_TOKEN_ADDED) == 0) continue;
    added += concat(description.pieces[token], count++ % 2 == 0 ? "user " : "\n");
  }
  Json entry;
  entry["version"] = kEntryVersion;
  for (const std::string& text : texts) {
    Json probe;
    probe["text"] = text;
    probe["tokens"] = vocabulary.tokenizer.encode(text, {.add_special = true});
    entry["probes"].push_back(std::move(probe));
  }
  return entry;
}

}  // namespace

void write_probes(const Vocabulary& vocabulary, sdk::Container& container) {
  set_entry(container, kProbesEntry, make_probes(vocabulary));
}

std::span<const std::string_view> probe_texts() { return kProbeTexts; }

size_t replay_probes(const sdk::Container& container, const core::Tokenizer& tokenizer) {
  return sdk::with_subject(kProbesEntry, [&] {
    const Json entry = parse_entry(container, kProbesEntry);
    const Json::array_t& probes = array_of(member(entry, "probes"), "probes");
    for (const Json& probe : probes) {
      const std::string& text = text_of(member(probe, "text"), "a probe's text");
      const std::vector<int32_t> expected = read_numbers(probe, "tokens");
      const std::vector<int32_t> actual = tokenizer.encode(text, {.add_special = true});
      if (actual == expected) continue;
      sdk::fail(Status::kCheckFailed,
                "the tokenizer is not the one that the file was written with: the probe \"",
                sdk::printable(text), "\" gave [", sdk::join(expected), "] then, and gives [",
                sdk::join(actual), "] now");
    }
    return probes.size();
  });
}

}  // namespace aprhost::tokenizer

#include "plugins/tokenizers/pipeline/normalizer.hpp"

#include <algorithm>

#include "aprhost/sdk/utf8.hpp"
#include "plugins/tokenizers/pipeline/charsmap.hpp"
#include "plugins/tokenizers/pipeline/growth.hpp"
#include "plugins/tokenizers/pipeline/pattern.hpp"
#include "plugins/tokenizers/pipeline/unicode.hpp"

namespace aprhost::tokenizers {
namespace {

using Function = Normalizer::Function;

constexpr std::pair<std::string_view, NormalForm> kForms[] = {{"normalizer.NFC", NormalForm::kNfc},
                                                              {"normalizer.NFD", NormalForm::kNfd},
                                                              {"normalizer.NFKC", NormalForm::kNfkc},
                                                              {"normalizer.NFKD", NormalForm::kNfkd}};

// The ideographs that BERT makes words of their own.
constexpr CodeRange kChinese[] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},
                                  {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
                                  {0x2F800, 0x2FA1F}};

bool is_chinese(char32_t code) {
  return code >= kChinese[0].first && std::ranges::any_of(kChinese, [&](CodeRange range) {
           return code >= range.first && code <= range.last;
         });
}

std::string without(std::string_view text, bool (*test)(char32_t)) {
  return Pattern::characters(test).replace(text, "");
}

Function bert(const sdk::Step& step) {
  step.allow_only({"clean_text", "handle_chinese_chars", "strip_accents", "lowercase"});
  return [clean = step.flag("clean_text"), chinese = step.flag("handle_chinese_chars"),
          accents = step.flag("strip_accents"), lower = step.flag("lowercase")](std::string_view text) {
    std::string out;
    for (size_t offset = 0; offset < text.size();) {
      const sdk::Character character = sdk::character_at(text, offset);
      offset += character.bytes;
      if (clean && is_control(character.code)) continue;
      const bool apart = chinese && is_chinese(character.code);
      if (apart) out += ' ';
      sdk::append_character(out, clean && is_whitespace(character.code) ? ' ' : character.code);
      if (apart) out += ' ';
    }
    if (accents) out = without(to_normal_form(out, NormalForm::kNfd), is_nonspacing_mark);
    if (lower) out = to_lower_case(out);
    return out;
  };
}

Function strip(const sdk::Step& step) {
  step.allow_only({"strip_left", "strip_right"});
  return [left = step.flag("strip_left"), right = step.flag("strip_right")](std::string_view text) {
    if (left) text.remove_prefix(skip_whitespace(text, 0));
    return std::string(right ? text.substr(0, skip_whitespace_back(text, text.size())) : text);
  };
}

Function precompiled(const sdk::Step& step) {
  step.allow_only({"precompiled_charsmap", "longest_match"});
  return [map = Charsmap(step.text("precompiled_charsmap")),
          longest = step.has("longest_match")](std::string_view text) {
    return longest ? map.apply_by_longest_match(text) : map.apply_by_grapheme(text);
  };
}

Function make(const sdk::Step& step) {
  if (step.name == "normalizer.BertNormalizer") return bert(step);
  if (step.name == "normalizer.Strip") return strip(step);
  if (step.name == "normalizer.Precompiled") return precompiled(step);
  if (step.name == "normalizer.Replace") {
    step.allow_only({"string", "regex", "content"});
    return [pattern = Pattern::of_step(step), content = step.text("content")](std::string_view text) {
      return pattern.replace(text, content);
    };
  }
  if (step.name == "normalizer.Prepend") {
    step.allow_only({"prepend", "yields_to_space"});
    return [start = step.text("prepend")](std::string_view text) {
      return text.empty() ? std::string() : sdk::concat(start, text);
    };
  }
  step.allow_only({});
  if (step.name == "normalizer.Lowercase") return to_lower_case;
  if (step.name == "normalizer.StripAccents")
    return [](std::string_view text) { return without(text, is_mark); };
  for (const auto& form : kForms) {
    if (step.name == form.first)
      return [form](std::string_view text) { return to_normal_form(text, form.second); };
  }
  sdk::fail(sdk::Status::kCannotLoad, "unknown step ", step.name);
}

}  // namespace

Normalizer::Normalizer(std::span<const sdk::Step> steps) {
  for (const sdk::Step& step : steps) {
    if (step.name.starts_with("normalizer."))
      stages_.push_back({make(step), step.has("yields_to_space") && step.flag("yields_to_space")});
  }
}

std::string_view Normalizer::apply(std::string_view text, std::string& storage, bool after_token) const {
  const size_t first_bytes = text.size();
  const bool has_space = after_token && text.starts_with(' ');
  for (const Stage& stage : stages_) {
    if (stage.yields_to_space && has_space) continue;
    storage = stage.function(text);
    require_modest_growth(first_bytes, storage.size());
    text = storage;
  }
  return text;
}

}  // namespace aprhost::tokenizers

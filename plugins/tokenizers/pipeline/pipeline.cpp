#include "plugins/tokenizers/pipeline/pipeline.hpp"

#include <algorithm>

#include "aprhost/sdk/cursor.hpp"
#include "aprhost/sdk/utf8.hpp"
#include "plugins/tokenizers/pipeline/growth.hpp"

namespace aprhost::tokenizers {
namespace {

const sdk::TokenizerDescription& within_limits(const sdk::TokenizerDescription& description) {
  constexpr size_t kMaxPatternBytes = 16 << 10;
  for (const sdk::Step& step : description.steps) {
    for (const auto& [key, value] : step.attributes) {
      if (key == "precompiled_charsmap") continue;
      sdk::require_at_most(sdk::concat("bytes in the ", key, " of ", step.name), value.size(),
                           key == "regex" || key == "string" ? kMaxPatternBytes : kMaxReplacementBytes);
    }
  }
  // Each puts its mark before every word, and a split between two can make a word of every mark.
  sdk::require_at_most("Metaspace pre-tokenizers",
                       std::ranges::count(description.steps, "pre_tokenizer.Metaspace", &sdk::Step::name), 1);
  return description;
}

}  // namespace

Pipeline::Pipeline(const sdk::TokenizerDescription& description, std::string_view algorithm)
    : description_(within_limits(description)),
      normalizer_(description.steps),
      raw_tokens_(description, nullptr),
      normalized_tokens_(description, &normalizer_),
      pre_tokenizer_(description.steps),
      decoder_(description) {
  if (description.algorithm.name != algorithm) {
    sdk::fail(sdk::Status::kCannotLoad, "its library implements ", algorithm, ", not ",
              description.algorithm.name);
  }
  for (const sdk::Step& step : description.steps) {
    const std::string stage = step.name.substr(0, step.name.find('.'));
    if (stage != "normalizer" && stage != "pre_tokenizer" && stage != "decoder") {
      sdk::fail(sdk::Status::kCannotLoad, "unknown step ", step.name);
    }
  }
}

void Pipeline::encode(const aprh_encode_request& request, Tokens& out,
                      const PreTokenizer::WordSink& words) const {
  if (request.add_special != 0) out.insert(out.end(), description_.prefix.begin(), description_.prefix.end());
  size_t done = 0;
  for (const auto& match : raw_tokens_.find(sdk::view(request.text), {request.spans, request.span_count})) {
    if (done < match.begin) encode_stretch(request, done, match.begin, out, words);
    out.push_back(match.token);
    done = match.end;
  }
  if (done < request.text.size) encode_stretch(request, done, request.text.size, out, words);
  if (request.add_special != 0) out.insert(out.end(), description_.suffix.begin(), description_.suffix.end());
}

void Pipeline::encode_stretch(const aprh_encode_request& request, size_t begin, size_t end, Tokens& out,
                              const PreTokenizer::WordSink& words) const {
  std::string storage;
  const std::string_view text =
      normalizer_.apply(sdk::view(request.text).substr(begin, end - begin), storage, begin != 0);
  std::vector<AddedTokens::Match> matches = normalized_tokens_.find(text, {});
  if (!matches.empty() && normalized_tokens_.guarded() && request.span_count != 0) {
    matches = normalized_tokens_.find(text, normalized_spans(request, begin, end));
  }
  size_t done = 0;
  for (const AddedTokens::Match& match : matches) {
    if (done < match.begin)
      pre_tokenizer_.split(text.substr(done, match.begin - done), begin + done == 0, words);
    out.push_back(match.token);
    done = match.end;
  }
  pre_tokenizer_.split(text.substr(done), begin + done == 0, words);
}

// An offset moves to the length of the normal form of what is before it.
std::vector<aprh_text_span> Pipeline::normalized_spans(const aprh_encode_request& request, size_t begin,
                                                       size_t end) const {
  const std::string_view text = sdk::view(request.text).substr(begin, end - begin);
  const auto moved = [&](size_t offset) {
    std::string_view before = text.substr(0, std::clamp(offset, begin, end) - begin);
    if (normalizer_.empty()) return before.size();
    std::string storage;
    return normalizer_.apply(before.substr(0, sdk::valid_utf8_bytes(before)), storage, begin != 0).size();
  };
  const std::span all(request.spans, request.span_count);
  std::vector<aprh_text_span> spans;
  for (auto span = std::ranges::upper_bound(all, begin, {}, &aprh_text_span::end);
       span != all.end() && span->begin < end; ++span) {
    spans.push_back({moved(span->begin), moved(span->end), span->origin});
  }
  return spans;
}

int32_t unknown_token(const sdk::TokenizerDescription& description) {
  if (!description.algorithm.has("unk_id")) return sdk::kNoToken;
  return static_cast<int32_t>(description.algorithm.integer("unk_id"));
}

}  // namespace aprhost::tokenizers

// Sources with one entry on each line: merges.txt, tiktoken's ranks and BERT's vocab.txt.
#include <algorithm>
#include <charconv>

#include "aprhost/sdk/text.hpp"
#include "libs/tokenizer/building.hpp"
#include "libs/tokenizer/sources.hpp"

namespace aprhost::tokenizer {
namespace {

using sdk::Status;

// Calls `visit(line, index)`, with the line's end and the spaces before that removed.
template <class Visit>
void for_each_line(std::string_view text, Visit&& visit) {
  text = sdk::without_bom(text);
  int64_t index = 0;
  try {
    for (; !text.empty(); ++index) {
      const std::string_view line = text.substr(0, text.find('\n'));
      text.remove_prefix(std::min(line.size() + 1, text.size()));
      visit(line.substr(0, line.find_last_not_of(" \t\r") + 1), index);
    }
  } catch (const sdk::Error& error) {
    sdk::fail(error.status(), "line ", index + 1, ": ", error.what());
  }
}

// The rank in "BASE64 RANK".
std::optional<int64_t> rank_of(std::string_view line) {
  const size_t space = line.find(' ');
  if (space == 0 || space == std::string_view::npos || space % 4 != 0) return std::nullopt;
  int64_t rank = 0;
  const auto parsed = std::from_chars(line.data() + space + 1, line.data() + line.size(), rank);
  if (parsed.ec != std::errc() || parsed.ptr != line.data() + line.size()) return std::nullopt;
  return rank;
}

}  // namespace

void read_merges(std::string_view text, Description& description) {
  MergeList merges(description);
  for_each_line(text, [&](std::string_view line, int64_t index) {
    if (!line.empty() && !(index == 0 && line.starts_with("#version"))) merges.add(line);
  });
}

bool looks_like_ranks(std::string_view text) {
  text = sdk::without_bom(text);
  return rank_of(text.substr(0, text.find_first_of("\r\n"))).has_value();
}

void derive_merges_from_ids(Description& description) {
  std::vector<double> scores(description.pieces.size());
  for (size_t token = 0; token < scores.size(); ++token) scores[token] = -static_cast<double>(token);
  derive_merges(description, scores);
}

Definition read_ranks(std::string_view text) {
  Description description{.algorithm = bpe_algorithm(kByteBpe, true), .steps = {{"decoder.ByteLevel"}}};
  for_each_line(text, [&](std::string_view line, int64_t) {
    if (line.empty()) return;
    const std::optional<int64_t> rank = rank_of(line);
    if (!rank) sdk::fail(Status::kMalformed, "expected a token in base64, a space and a rank");
    if (static_cast<size_t>(*rank) < description.flags.size() && description.flags[*rank] != 0) {
      sdk::fail(Status::kMalformed, "two tokens have the rank ", *rank);
    }
    set_token(description, *rank, sdk::to_byte_alphabet(from_base64(line.substr(0, line.find(' ')))),
              APRH_TOKEN_LEARNED);
  });
  derive_merges_from_ids(description);
  return {std::move(description)};
}

Definition read_vocab_lines(std::string_view text) {
  Definition definition;
  for_each_line(text, [&](std::string_view line, int64_t index) {
    set_token(definition.description, index, std::string(line), APRH_TOKEN_LEARNED);
  });
  return definition;
}

}  // namespace aprhost::tokenizer

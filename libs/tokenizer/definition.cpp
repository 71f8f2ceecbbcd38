#include "libs/tokenizer/definition.hpp"

#include <algorithm>

#include "aprhost/sdk/pieces.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/tokenizer/building.hpp"

namespace aprhost::tokenizer {
namespace {

using Difference = std::optional<std::string>;
using sdk::concat;

std::string show(const std::string& text) {
  constexpr size_t kMaxBytes = 60;
  return concat("'", sdk::printable(text.substr(0, kMaxBytes)), text.size() > kMaxBytes ? "...'" : "'");
}
std::string show(const sdk::Step& step) {
  std::string text = step.name;
  for (const auto& [key, value] : step.attributes) text += concat(' ', key, '=', show(value));
  return text;
}
std::string show(const aprh_merge& merge) {
  return concat(merge.left, " + ", merge.right, " = ", merge.result, " at rank ", merge.rank);
}
std::string show(std::integral auto number) { return concat(number); }
std::string show(double number) { return concat(number); }

bool same(const auto& a, const auto& b) { return a == b; }
bool same(const aprh_merge& a, const aprh_merge& b) {
  return a.left == b.left && a.right == b.right && a.result == b.result && a.rank == b.rank;
}

template <class Item>
Difference compare(std::string_view what, const std::vector<Item>& a, const std::vector<Item>& b) {
  for (size_t i = 0; i < std::max(a.size(), b.size()); ++i) {
    if (i < a.size() && i < b.size() && same(a[i], b[i])) continue;
    return concat(what, ' ', i, ": ", i < a.size() ? show(a[i]) : "none", " against ",
                  i < b.size() ? show(b[i]) : "none");
  }
  return std::nullopt;
}

Difference compare(std::string_view what, const std::map<std::string, std::string>& a,
                   const std::map<std::string, std::string>& b) {
  std::map<std::string, std::string> all = a;
  all.insert(b.begin(), b.end());
  for (const auto& entry : all) {
    const std::string& key = entry.first;
    if (!a.contains(key) || !b.contains(key)) {
      return concat(what, " '", key, "': ", a.contains(key) ? show(a.at(key)) : "none", " against ",
                    b.contains(key) ? show(b.at(key)) : "none");
    }
    if (a.at(key) == b.at(key)) continue;
    const size_t common = std::ranges::mismatch(a.at(key), b.at(key)).in1 - a.at(key).begin();
    const size_t from = common < 40 ? 0 : common;
    return concat(what, " '", key, "' from byte ", from, ": ", show(a.at(key).substr(from)), " against ",
                  show(b.at(key).substr(from)));
  }
  return std::nullopt;
}

}  // namespace

std::string Definition::fingerprint() const {
  std::string bytes;
  for (const std::string& piece : description.pieces)
    bytes.append(piece).push_back('\xFF');  // Never in UTF-8.
  return hash_text(bytes);
}

int32_t Definition::find(std::string_view piece) const {
  for (const uint8_t kind : {APRH_TOKEN_ADDED, APRH_TOKEN_LEARNED}) {
    for (int32_t token = 0; token < std::ssize(description.pieces); ++token) {
      if ((description.flags[token] & kind) != 0 && description.pieces[token] == piece) return token;
    }
  }
  return sdk::kNoToken;
}

int32_t Definition::find_special(const std::string& role) const {
  return special_tokens.contains(role) ? find(special_tokens.at(role)) : sdk::kNoToken;
}

std::optional<std::string> first_difference(const Definition& a, const Definition& b) {
  const sdk::TokenizerDescription& x = a.description;
  const sdk::TokenizerDescription& y = b.description;
  if (x.algorithm != y.algorithm)
    return concat("algorithm: ", show(x.algorithm), " against ", show(y.algorithm));
  for (const Difference& difference :
       {compare("token", x.pieces, y.pieces), compare("flags of token", x.flags, y.flags),
        compare("score of token", x.scores, y.scores), compare("merge", x.merges, y.merges),
        compare("step", x.steps, y.steps), compare("prefix token", x.prefix, y.prefix),
        compare("suffix token", x.suffix, y.suffix),
        compare("special token", a.special_tokens, b.special_tokens),
        compare("stop token", a.stop_tokens, b.stop_tokens),
        compare("chat template", a.chat_templates, b.chat_templates)}) {
    if (difference) return difference;
  }
  return std::nullopt;
}

}  // namespace aprhost::tokenizer

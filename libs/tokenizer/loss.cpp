#include "libs/tokenizer/loss.hpp"

#include <cstdint>
#include <set>
#include <vector>

#include "aprhost/sdk/log.hpp"

namespace aprhost::tokenizer {

std::string describe_loss(std::string_view lost) {
  constexpr size_t kMaxNamed = 8;
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  if (lost.empty()) return {};
  std::vector<std::string> names;
  for (const uint8_t byte : std::set<uint8_t>(lost.begin(), lost.end())) {
    names.push_back(sdk::concat("0x", kDigits[byte >> 4], kDigits[byte & 15]));
  }
  if (names.size() > kMaxNamed) {
    names.resize(kMaxNamed + 1);
    names.back() = "...";
  }
  return sdk::concat("the vocabulary has no token for the byte", names.size() == 1 ? " " : "s ",
                     sdk::join(names), ", so the model will not see ", lost.size(),
                     lost.size() == 1 ? " byte" : " bytes", " of the text");
}

void warn_of_loss(std::string_view lost) {
  if (!lost.empty()) sdk::warn(describe_loss(lost));
}

}  // namespace aprhost::tokenizer

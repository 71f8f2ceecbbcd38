#include "libs/grammar/schema/decimal.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "aprhost/sdk/error.hpp"

namespace aprhost::grammar {
namespace {

std::string shortest_text(double value) {
  char text[32];
  return {text, std::to_chars(text, std::end(text), value, std::chars_format::scientific).ptr};
}

}  // namespace

Decimal::Decimal(double value) : Decimal(shortest_text(value)) {}

Decimal::Decimal(std::string_view text) {
  const size_t mark = std::min(text.find_first_of("eE"), text.size());
  int64_t exponent = 0;
  for (const char c : text.substr(mark)) {
    if (c >= '0' && c <= '9') exponent = std::min(exponent * 10 + (c - '0'), int64_t{1} << 48);
  }
  if (text.find('-', mark) != std::string_view::npos) exponent = -exponent;

  bool in_fraction = false;
  for (const char c : text.substr(0, mark)) {
    if (c < '0' || c > '9') {
      in_fraction = c != '-';
      continue;
    }
    if (c != '0' || !digits_.empty()) digits_ += c;
    if (in_fraction) --exponent;
  }
  if (digits_.empty()) return;
  const size_t kept = digits_.find_last_not_of('0') + 1;
  exponent_ = exponent + static_cast<int64_t>(digits_.size() - kept);
  digits_.resize(kept);
  sign_ = text.starts_with('-') ? -1 : 1;
}

std::strong_ordering Decimal::operator<=>(const Decimal& other) const {
  if (sign_ != other.sign_) return sign_ <=> other.sign_;
  std::strong_ordering size = exponent_ + std::ssize(digits_) <=> other.exponent_ + std::ssize(other.digits_);
  if (std::is_eq(size)) size = digits_ <=> other.digits_;
  return sign_ < 0 ? 0 <=> size : size;  // NOLINT(modernize-use-nullptr): this reverses an ordering.
}

bool Decimal::is_multiple_of(const Decimal& divisor) const {
  if (sign_ == 0) return true;
  if (exponent_ < divisor.exponent_) return false;
  __uint128_t modulus = 0;
  for (const char digit : divisor.digits_) modulus = modulus * 10 + static_cast<unsigned>(digit - '0');
  __uint128_t rest = 0;
  for (const char digit : digits_) rest = (rest * 10 + static_cast<unsigned>(digit - '0')) % modulus;
  // The modulus has fewer than 128 factors of two or five, so more zeros change nothing.
  for (int64_t zeros = std::min<int64_t>(exponent_ - divisor.exponent_, 128); zeros > 0 && rest != 0;
       --zeros) {
    rest = rest * 10 % modulus;
  }
  return rest == 0;
}

// The text has no decimal point, so the locale does not matter.
long double Decimal::rounded() const { return std::strtold(canonical().c_str(), nullptr); }

std::string Decimal::canonical() const {
  return sign_ == 0 ? "0" : sdk::concat(sign_ < 0 ? "-" : "", digits_, 'e', exponent_);
}

}  // namespace aprhost::grammar

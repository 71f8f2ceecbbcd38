// A JSON number, exactly as it is written.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

namespace aprhost::grammar {

class Decimal {
 public:
  static constexpr size_t kMaxDivisorDigits = 36;

  Decimal() = default;
  // `text` is a JSON number.
  explicit Decimal(std::string_view text);
  // The shortest decimal that is read as this double, so 0.1 is one tenth.
  explicit Decimal(double value);

  bool operator==(const Decimal&) const = default;
  std::strong_ordering operator<=>(const Decimal& other) const;

  bool is_integer() const { return exponent_ >= 0; }
  // It is these digits times ten to the exponent. They have no zero at either end.
  const std::string& digits() const { return digits_; }
  int64_t exponent() const { return exponent_; }
  size_t digit_count() const { return digits_.size(); }
  // `divisor` is above zero, and has at most kMaxDivisorDigits.
  bool is_multiple_of(const Decimal& divisor) const;
  long double rounded() const;
  // The same for equal numbers: "-15e-1".
  std::string canonical() const;

 private:
  int sign_ = 0;
  std::string digits_;
  int64_t exponent_ = 0;
};

}  // namespace aprhost::grammar

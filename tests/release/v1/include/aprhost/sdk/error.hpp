// The one exception type. Bad input throws it; assertions are for our own bugs.
#pragma once

#include <concepts>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "aprhost/abi/base.h"

namespace aprhost::sdk {

enum class Status : aprh_status {
  kOk = APRH_OK,
  kFailed = APRH_FAILED,
  kBadArgument = APRH_BAD_ARGUMENT,
  kNotFound = APRH_NOT_FOUND,
  kMalformed = APRH_MALFORMED,
  kCheckFailed = APRH_CHECK_FAILED,
  kCannotLoad = APRH_CANNOT_LOAD,
  kIoError = APRH_IO_ERROR,
  kInferenceFailed = APRH_INFERENCE_FAILED,
  kBackendUnavailable = APRH_BACKEND_UNAVAILABLE,
  kNetworkError = APRH_NETWORK_ERROR,
  kNotOnHub = APRH_NOT_ON_HUB,
};

class Error : public std::runtime_error {
 public:
  Error(Status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  Status status() const { return status_; }

 private:
  Status status_;
};

namespace detail {

// One piece of a message: text, or a number to be written in decimal.
class Part {
 public:
  template <std::convertible_to<std::string_view> Text>
  Part(const Text& text) : text_(text) {}
  template <std::signed_integral Integer>
  Part(Integer value) : kind_(Kind::kSigned), bits_(static_cast<uint64_t>(int64_t{value})) {}
  template <std::unsigned_integral Integer>
  Part(Integer value) : kind_(Kind::kUnsigned), bits_(value) {}
  Part(const char& character) : text_(&character, 1) {}
  Part(double value) : kind_(Kind::kReal), real_(value) {}

  void append_to(std::string& out) const;

 private:
  enum class Kind { kText, kSigned, kUnsigned, kReal };
  Kind kind_ = Kind::kText;
  std::string_view text_;
  uint64_t bits_ = 0;
  double real_ = 0;
};

std::string concat(std::initializer_list<Part> parts);
[[noreturn]] void fail(Status status, std::initializer_list<Part> parts);

}  // namespace detail

// Joins strings and numbers: concat("needs ", 4, " bytes").
template <class... Parts>
std::string concat(const Parts&... parts) {
  return detail::concat({parts...});
}

// Throws an Error whose message is the joined parts.
template <class... Parts>
[[noreturn]] void fail(Status status, const Parts&... parts) {
  detail::fail(status, {parts...});
}

// "a, b, c", from a range of strings or numbers.
template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string out;
  std::string_view before;
  for (const auto& item : items) {
    out += concat(before, item);
    before = separator;
  }
  return out;
}

// Runs `body`; an Error from it gets "`subject`: " in front.
template <class Body>
decltype(auto) with_subject(std::string_view subject, Body&& body) {
  try {
    return body();
  } catch (const Error& error) {
    fail(error.status(), subject, ": ", error.what());
  }
}

}  // namespace aprhost::sdk

// The neutral description of a tokenizer, and writing a tokenizer plugin in C++. aprhost/abi/tokenizer.h
// states the contract.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "aprhost/abi/tokenizer.h"
#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/sized.hpp"

namespace aprhost::sdk {

// An algorithm or a step of the pipeline around it.
struct Step {
  // Each throws kCannotLoad if the attribute is absent or of another kind.
  const std::string& text(std::string_view key) const;
  bool flag(std::string_view key) const;
  int64_t integer(std::string_view key) const;
  bool has(std::string_view key) const { return attributes.contains(key); }
  // Throws kCannotLoad, naming an attribute that is not among these.
  void allow_only(std::initializer_list<std::string_view> keys) const;

  bool operator==(const Step&) const = default;

  std::string name;
  std::map<std::string, std::string, std::less<>> attributes;
};

struct TokenizerDescription {
  static TokenizerDescription from_abi(const aprh_tokenizer_description& description);

  Step algorithm;
  std::vector<std::string> pieces;
  std::vector<uint8_t> flags;
  std::vector<double> scores;  // Empty, or one for each piece.
  std::vector<aprh_merge> merges;
  std::vector<Step> steps;
  std::vector<int32_t> prefix;
  std::vector<int32_t> suffix;
  std::vector<int32_t> ordinary;
};

// A description as the ABI has it. Borrows the description.
class AbiTokenizerDescription {
 public:
  explicit AbiTokenizerDescription(const TokenizerDescription& description);
  AbiTokenizerDescription(const AbiTokenizerDescription&) = delete;
  AbiTokenizerDescription& operator=(const AbiTokenizerDescription&) = delete;

  const aprh_tokenizer_description* get() const { return &abi_; }

 private:
  aprh_step convert(const Step& step);

  std::vector<aprh_str> pieces_;
  std::vector<std::vector<aprh_step_attribute>> attributes_;
  std::vector<aprh_step> steps_;
  aprh_tokenizer_description abi_;
};

// The table for a class with:
//
//   explicit Tokenizer(TokenizerDescription description);
//   std::vector<int32_t> encode(const aprh_encode_request& request) const;
//   std::string decode(aprh_decode_state& state, int32_t token) const;
template <class Tokenizer>
const aprh_tokenizer_api* tokenizer_api() {
  static constexpr aprh_tokenizer_api kApi = {
      .struct_size = sizeof(aprh_tokenizer_api),
      .open =
          [](const aprh_tokenizer_description* description, aprh_tokenizer** tokenizer, aprh_error* error) {
            return guard(error, [&] {
              *tokenizer = wrap<aprh_tokenizer>(new Tokenizer(TokenizerDescription::from_abi(*description)));
            });
          },
      .close = [](aprh_tokenizer* tokenizer) { delete &unwrap<Tokenizer>(tokenizer); },
      .encode =
          [](const aprh_tokenizer* tokenizer, const aprh_encode_request* request, aprh_token_sink* out,
             aprh_error* error) {
            return guard(error, [&] {
              const std::vector<int32_t> tokens = unwrap<Tokenizer>(tokenizer).encode(complete(request));
              out->append(out->context, tokens.data(), tokens.size());
            });
          },
      .decode =
          [](const aprh_tokenizer* tokenizer, aprh_decode_state* state, int32_t token, aprh_text_sink* out,
             aprh_error* error) {
            return guard(error, [&] { append(out, unwrap<Tokenizer>(tokenizer).decode(*state, token)); });
          },
  };
  return &kApi;
}

}  // namespace aprhost::sdk

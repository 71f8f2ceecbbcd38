// All that a tokenizer does around its algorithm.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "aprhost/sdk/tokenizer.hpp"
#include "plugins/tokenizers/pipeline/added_tokens.hpp"
#include "plugins/tokenizers/pipeline/decoder.hpp"
#include "plugins/tokenizers/pipeline/normalizer.hpp"
#include "plugins/tokenizers/pipeline/pre_tokenizer.hpp"

namespace aprhost::tokenizers {

using Tokens = std::vector<int32_t>;

// Immutable and thread-safe. Borrows the description.
class Pipeline {
 public:
  // Throws kCannotLoad unless the description asks for `algorithm`.
  Pipeline(const sdk::TokenizerDescription& description, std::string_view algorithm);

  // Appends to `out`, as `words` does for each word between the added tokens.
  void encode(const aprh_encode_request& request, Tokens& out, const PreTokenizer::WordSink& words) const;
  std::string decode(aprh_decode_state& state, int32_t token) const { return decoder_.decode(state, token); }

 private:
  // Of the request's bytes [begin, end), which hold no raw added token.
  void encode_stretch(const aprh_encode_request& request, size_t begin, size_t end, Tokens& out,
                      const PreTokenizer::WordSink& words) const;
  std::vector<aprh_text_span> normalized_spans(const aprh_encode_request& request, size_t begin,
                                               size_t end) const;

  const sdk::TokenizerDescription& description_;
  Normalizer normalizer_;
  AddedTokens raw_tokens_;
  AddedTokens normalized_tokens_;
  PreTokenizer pre_tokenizer_;
  Decoder decoder_;
};

// The id in the algorithm's attribute "unk_id", or kNoToken.
int32_t unknown_token(const sdk::TokenizerDescription& description);

// A whole tokenizer, for sdk::tokenizer_api, from a class with:
//
//   static constexpr std::string_view kName;
//   explicit Algorithm(const sdk::TokenizerDescription& description);  // May borrow it.
//   struct Scratch { std::string lost; ... };                          // Lives for one text.
//   void encode(std::string_view word, Scratch& scratch, Tokens& out) const;
template <class Algorithm>
class Tokenizer {
 public:
  explicit Tokenizer(sdk::TokenizerDescription description)
      : description_(std::move(description)),
        pipeline_(description_, Algorithm::kName),
        algorithm_(description_) {
    description_.merges = std::vector<aprh_merge>();  // The algorithm has its own table.
  }

  Tokens encode(const aprh_encode_request& request) const {
    Tokens tokens;
    typename Algorithm::Scratch scratch;
    pipeline_.encode(request, tokens,
                     [&](std::string_view word) { algorithm_.encode(word, scratch, tokens); });
    if (request.lost != nullptr && !scratch.lost.empty()) sdk::append(request.lost, scratch.lost);
    return tokens;
  }

  std::string decode(aprh_decode_state& state, int32_t token) const { return pipeline_.decode(state, token); }

 private:
  sdk::TokenizerDescription description_;
  Pipeline pipeline_;
  Algorithm algorithm_;
};

}  // namespace aprhost::tokenizers

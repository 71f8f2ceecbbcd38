#include "bench/generator/vocabulary.hpp"

#include <string>
#include <vector>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/pieces.hpp"

namespace aprhost::bench {

void add_vocabulary(sdk::Metadata& metadata, uint32_t token_count) {
  using sdk::Value;
  constexpr uint32_t kByteCount = 256;
  constexpr uint32_t kLetterCount = 8;  // So few that tokens are about as long as real ones.
  constexpr int32_t kNormal = 1;
  constexpr int32_t kControl = 3;
  if (token_count < kByteCount + 2) {
    sdk::fail(sdk::Status::kBadArgument, "a tokenizer needs at least ", kByteCount + 2,
              " tokens, and the vocabulary has ", token_count);
  }

  std::vector<std::string> tokens;
  for (uint32_t byte = 0; byte < kByteCount; ++byte)
    tokens.push_back(sdk::to_byte_alphabet(std::string(1, static_cast<char>(byte))));
  // A space and letters, the shortest first.
  std::vector<std::string> merges;
  while (tokens.size() + 1 < token_count) {
    const size_t parent = merges.size() / kLetterCount;
    const std::string start = tokens[parent == 0 ? ' ' : kByteCount + parent - 1];
    const char letter = "etaoinsr"[merges.size() % kLetterCount];
    merges.push_back(start + ' ' + letter);
    tokens.push_back(start + letter);
  }
  tokens.emplace_back("<|endoftext|>");
  std::vector<int32_t> types(token_count, kNormal);
  types.back() = kControl;

  metadata.set("tokenizer.ggml.model", Value::of_text("gpt2"));
  metadata.set("tokenizer.ggml.pre", Value::of_text("gpt-2"));
  metadata.set("tokenizer.ggml.tokens", Value::of_texts(std::move(tokens)));
  metadata.set("tokenizer.ggml.token_type", Value::of_numbers(types));
  metadata.set("tokenizer.ggml.merges", Value::of_texts(std::move(merges)));
  metadata.set("tokenizer.ggml.bos_token_id", Value::of(token_count - 1));
  metadata.set("tokenizer.ggml.eos_token_id", Value::of(token_count - 1));
}

}  // namespace aprhost::bench

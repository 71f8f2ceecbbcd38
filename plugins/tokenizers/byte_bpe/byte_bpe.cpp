// Byte-level BPE: a word starts as one token for each byte.
#include <atomic>

#include "aprhost/sdk/plugin.hpp"
#include "plugins/tokenizers/pipeline/fallback.hpp"
#include "plugins/tokenizers/pipeline/merger.hpp"
#include "plugins/tokenizers/pipeline/pipeline.hpp"

namespace aprhost::tokenizers {
namespace {

// Empty for a token that no bytes spell.
std::vector<std::string> bytes_of_tokens(const sdk::TokenizerDescription& description) {
  std::vector<std::string> bytes;
  bytes.reserve(description.pieces.size());
  for (const std::string& piece : description.pieces)
    bytes.push_back(sdk::from_byte_alphabet(piece).value_or(""));
  return bytes;
}

class ByteBpe {
 public:
  static constexpr std::string_view kName = "byte-bpe";

  struct Scratch {
    Tokens symbols;
    Merger::Scratch merger;
    std::string lost;
  };

  explicit ByteBpe(const sdk::TokenizerDescription& description)
      : bytes_(bytes_of_tokens(description)),
        index_(bytes_, description.flags, APRH_TOKEN_LEARNED),
        merger_(description.merges),
        fallback_(description),
        fuse_unknown_(description.algorithm.flag("fuse_unk")),
        ignore_merges_(description.algorithm.flag("ignore_merges")),
        merges_whole_(bytes_.size()) {
    description.algorithm.allow_only({"byte_fallback", "fuse_unk", "ignore_merges", "unk_id"});
    for (int byte = 0; byte < 256; ++byte)
      byte_tokens_[byte] = index_.find(std::string(1, static_cast<char>(byte)));
  }

  void encode(std::string_view word, Scratch& scratch, Tokens& out) const {
    const int32_t whole = word.size() == 1 ? byte_tokens_[static_cast<uint8_t>(word[0])] : index_.find(word);
    if (whole != sdk::kNoToken && (ignore_merges_ || merges_whole_[whole].load(std::memory_order_relaxed))) {
      return out.push_back(whole);
    }
    scratch.symbols.clear();
    for (const char& byte : word) {
      if (const int32_t token = byte_tokens_[static_cast<uint8_t>(byte)]; token != sdk::kNoToken) {
        scratch.symbols.push_back(token);
      } else if (!fallback_.append_bytes(sdk::to_byte_alphabet({&byte, 1}), scratch.symbols)) {
        fallback_.append_unknown({&byte, 1}, fuse_unknown_, scratch.symbols, scratch.lost);
      }
    }
    const size_t start = out.size();
    merger_.merge(scratch.symbols, scratch.merger, out);
    if (out.size() == start + 1 && out.back() == whole)
      merges_whole_[whole].store(true, std::memory_order_relaxed);
  }

 private:
  std::vector<std::string> bytes_;
  sdk::PieceIndex index_;
  Merger merger_;
  Fallback fallback_;
  bool fuse_unknown_;
  bool ignore_merges_;
  std::array<int32_t, 256> byte_tokens_{};
  // Set for a token once its own bytes have been seen to merge into it, which those of some do not.
  mutable std::vector<std::atomic<bool>> merges_whole_;
};

}  // namespace
}  // namespace aprhost::tokenizers

APRH_PLUGIN(APRH_TOKENIZER_ID,
            aprhost::sdk::tokenizer_api<aprhost::tokenizers::Tokenizer<aprhost::tokenizers::ByteBpe>>())

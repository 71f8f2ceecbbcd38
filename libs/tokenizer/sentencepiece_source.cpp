// SentencePiece's model file. The field numbers are those of sentencepiece_model.proto.
#include <cstring>

#include "libs/tokenizer/building.hpp"
#include "libs/tokenizer/sources.hpp"

namespace aprhost::tokenizer {
namespace {

using sdk::Status;

// The fields of one protocol buffer message, in order.
class Fields {
 public:
  explicit Fields(std::string_view message) : rest_(message) {}

  bool next() {
    if (rest_.empty()) return false;
    const uint64_t key = varint();
    number = key >> 3;
    value = 0;
    bytes = {};
    switch (key & 7) {
      case 0: value = varint(); break;
      case 1: bytes = take(8); break;
      case 2: bytes = take(varint()); break;
      case 5: bytes = take(4); break;
      default: damaged();
    }
    return true;
  }

  float real() const {
    float result = 0;
    if (bytes.size() != sizeof result) damaged();
    std::memcpy(&result, bytes.data(), sizeof result);
    return result;
  }

  uint64_t number = 0;
  uint64_t value = 0;
  std::string_view bytes;

 private:
  [[noreturn]] static void damaged() {
    sdk::fail(Status::kMalformed, "not a SentencePiece model, or one that is cut short");
  }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) damaged();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  uint64_t varint() {
    uint64_t result = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<uint8_t>(take(1)[0]);
      result |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return result;
    }
    damaged();
  }

  std::string_view rest_;
};

[[noreturn]] void unsupported(std::string_view what) {
  sdk::fail(Status::kCannotLoad, "SentencePiece's ", what, " is not supported");
}

void read_piece(std::string_view message, Description& description) {
  std::string_view piece;
  double score = 0;
  auto type = TokenType::kNormal;
  for (Fields field(message); field.next();) {
    if (field.number == 1) piece = field.bytes;
    if (field.number == 2) score = field.real();
    if (field.number == 3) type = static_cast<TokenType>(field.value);
  }
  const int64_t token = std::ssize(description.pieces);
  uint8_t flags = APRH_TOKEN_LEARNED;
  if (type == TokenType::kUnknown || type == TokenType::kControl) flags = kSpecial;
  if (type == TokenType::kUserDefined) flags = APRH_TOKEN_ADDED | APRH_TOKEN_NORMALIZED | APRH_TOKEN_VERBATIM;
  if (type == TokenType::kUnused) flags = 0;
  if (type == TokenType::kUnknown) description.algorithm.attributes["unk_id"] = sdk::concat(token);
  set_token(description, token, std::string(piece), flags);
  description.scores.push_back(score);
}

void read_trainer(std::string_view message, Definition& definition) {
  constexpr std::string_view kAlgorithms[] = {kUnigram, kSentencePieceBpe, "sentencepiece-word",
                                              "sentencepiece-char"};
  Description& description = definition.description;
  description.algorithm.name = kUnigram;
  description.algorithm.attributes["byte_fallback"] = "false";
  std::map<std::string, std::string> roles = {
      {"unk_token", "<unk>"}, {"bos_token", "<s>"}, {"eos_token", "</s>"}, {"pad_token", "<pad>"}};
  for (Fields field(message); field.next();) {
    if (field.number == 3) {
      if (field.value == 0 || field.value > std::size(kAlgorithms))
        unsupported(sdk::concat("model type ", field.value));
      description.algorithm.name = kAlgorithms[field.value - 1];
    }
    if (field.number == 24 && field.value != 0) unsupported("treat_whitespace_as_suffix");
    if (field.number == 35) description.algorithm.attributes["byte_fallback"] = flag_text(field.value != 0);
    if (field.number == 45) roles["unk_token"] = field.bytes;
    if (field.number == 46) roles["bos_token"] = field.bytes;
    if (field.number == 47) roles["eos_token"] = field.bytes;
    if (field.number == 48) roles["pad_token"] = field.bytes;
  }
  for (const auto& [role, piece] : roles) {
    if (definition.find(piece) != sdk::kNoToken) definition.special_tokens[role] = piece;
  }
}

SentencePieceOptions read_normalizer(std::string_view message) {
  SentencePieceOptions options{.remove_extra_spaces = true};
  for (Fields field(message); field.next();) {
    if (field.number == 2) options.charsmap = field.bytes;
    if (field.number == 3) options.add_prefix = field.value != 0;
    if (field.number == 4) options.remove_extra_spaces = field.value != 0;
    if (field.number == 5 && field.value == 0) unsupported("escape_whitespaces = false");
  }
  return options;
}

}  // namespace

Definition read_sentencepiece(std::string_view bytes, SentencePieceOptions& options) {
  Definition definition;
  Description& description = definition.description;
  std::optional<std::string_view> trainer;
  std::optional<std::string_view> normalizer;
  for (Fields field(bytes); field.next();) {
    if (field.number == 1) read_piece(field.bytes, description);
    if (field.number == 2) trainer = field.bytes;
    if (field.number == 3) normalizer = field.bytes;
    if (field.number == 5 && !read_normalizer(field.bytes).charsmap.empty()) unsupported("denormalizer");
  }
  // They follow the pieces, so a file that was cut between two pieces lacks them.
  if (!trainer || !normalizer)
    sdk::fail(Status::kMalformed, "the model is cut short: its settings are missing");
  read_trainer(*trainer, definition);
  options = read_normalizer(*normalizer);
  if (description.algorithm.name == kUnigram) description.algorithm.attributes["single_precision"] = "true";
  if (description.algorithm.name == kSentencePieceBpe) {
    description.algorithm.attributes.insert({{"fuse_unk", "true"}, {"ignore_merges", "false"}});
    derive_merges(description, std::exchange(description.scores, {}));
  }
  return definition;
}

}  // namespace aprhost::tokenizer

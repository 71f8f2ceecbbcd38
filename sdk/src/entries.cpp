#include "aprhost/sdk/entries.hpp"

#include <openssl/evp.h>
#include <xxhash.h>
#include <zlib.h>
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>  // The same hashes, with the widest vectors that the processor has.
#endif

#include <algorithm>
#include <cinttypes>
#include <cstdio>

#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/packed_metadata.hpp"

namespace aprhost::sdk {
namespace {

constexpr std::string_view kVersion = "1:";
constexpr std::string_view kAssetPrefix = "asset:";

unsigned char* bytes_of(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }
const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

std::string hash_of(const Metadata& metadata) {
  std::string bytes;
  pack_metadata(bytes, metadata);
  Hasher hasher;
  hasher.add(bytes);
  return hasher.hex();
}

}  // namespace

Hasher::Hasher() : state_(XXH3_createState(), [](XXH3_state_t* state) { XXH3_freeState(state); }) {
  if (!state_) throw std::bad_alloc();
  XXH3_64bits_reset(state_.get());
}

void Hasher::add(std::string_view bytes) { XXH3_64bits_update(state_.get(), bytes.data(), bytes.size()); }

std::string Hasher::hex() const {
  char digits[kDigits + 1];
  std::snprintf(digits, sizeof digits, "%016" PRIx64, uint64_t{XXH3_64bits_digest(state_.get())});
  return digits;
}

std::string fingerprint(const Container& described) {
  Metadata parts;
  for (const Metadata::Entry& entry : described.metadata) parts.append("key:" + entry.key, entry.value);
  add_assets(parts, described.assets);
  for (const Tensor& tensor : described.tensors) {
    parts.append("tensor:" + tensor.name(),
                 Value::of_text(concat(tensor.type().name, ' ', to_string(tensor.shape()))));
  }
  std::vector<Metadata::Entry> entries(parts.begin(), parts.end());
  std::ranges::sort(entries, {}, &Metadata::Entry::key);
  Metadata sorted;
  for (Metadata::Entry& entry : entries) sorted.append(std::move(entry.key), std::move(entry.value));
  return hash_of(sorted);
}

Value make_entry(std::string_view fingerprint, std::string_view payload) {
  return Value::of_text(concat(kVersion, fingerprint, ':', payload));
}

std::optional<std::string_view> read_entry(std::string_view key, const Value& entry,
                                           std::string_view fingerprint) {
  const std::string_view text = entry.text().value_or("");
  const std::string head = concat(kVersion, fingerprint, ':');
  if (text.starts_with(head)) return text.substr(head.size());
  warn(key, " is ignored: ",
       text.starts_with(kVersion) ? "what it describes has been changed since it was written"
                                  : "its version is not one that this aprhost knows");
  return std::nullopt;
}

std::string encode_payload(const Metadata& content) {
  std::string packed;
  put<uint64_t>(packed, content.size());
  pack_metadata(packed, content);
  require_at_most("bytes for one aprhost.* entry", packed.size(), kMaxInflatedBytes);

  std::string deflated;
  put<uint64_t>(deflated, packed.size());
  uLongf size = compressBound(packed.size());
  deflated.resize(sizeof(uint64_t) + size);
  if (compress2(bytes_of(deflated) + sizeof(uint64_t), &size, bytes_of(packed), packed.size(),
                Z_BEST_SPEED) != Z_OK) {
    throw std::bad_alloc();
  }
  size += sizeof(uint64_t);

  std::string text((size + 2) / 3 * 4 + 1, '\0');
  text.resize(EVP_EncodeBlock(bytes_of(text), bytes_of(deflated), static_cast<int>(size)));
  return text;
}

Metadata decode_payload(std::string_view payload) {
  require_at_most("bytes", payload.size(), 2 * kMaxInflatedBytes);
  std::string deflated(payload.size() / 4 * 3 + 3, '\0');
  if (EVP_DecodeBlock(bytes_of(deflated), bytes_of(payload), static_cast<int>(payload.size())) < 8) {
    fail(Status::kMalformed, "damaged: not Base64");
  }
  uLongf size = Cursor(deflated).read<uint64_t>();
  require_at_most("inflated bytes", size, kMaxInflatedBytes);
  const auto packed = std::make_shared<std::string>(size, '\0');
  const int outcome = uncompress(bytes_of(*packed), &size, bytes_of(deflated) + sizeof(uint64_t),
                                 deflated.size() - sizeof(uint64_t));
  if (outcome != Z_OK || size != packed->size()) fail(Status::kMalformed, "damaged: it does not inflate");

  Cursor cursor(*packed);
  const auto key_count = cursor.read<uint64_t>();
  return unpack_metadata(cursor, key_count, packed);
}

void add_assets(Metadata& content, const std::vector<Asset>& assets) {
  for (const Asset& asset : assets) {
    content.append(concat(kAssetPrefix, asset.name),
                   Value({APRH_VALUE_STRING, 0, asset.content.size(), asset.content.data()}, asset.owner));
  }
}

std::vector<Asset> assets_in(const Metadata& content) {
  std::vector<Asset> assets;
  for (const Metadata::Entry& entry : content) {
    const std::optional<std::string_view> text = entry.value.text();
    if (entry.key.starts_with(kAssetPrefix) && text) {
      assets.push_back({entry.key.substr(kAssetPrefix.size()), *text, std::make_shared<Value>(entry.value)});
    }
  }
  return assets;
}

}  // namespace aprhost::sdk

// The `aprhost.*` entries, which carry what a format has no field for: "VERSION:FINGERPRINT:PAYLOAD".
// docs/formats.md specifies them. Optional: link aprhost::sdk_entries, which needs OpenSSL, xxHash and zlib.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "aprhost/sdk/container.hpp"

struct XXH3_state_s;

namespace aprhost::sdk {

constexpr std::string_view kEntryPrefix = "aprhost.";

// XXH3 with 64 bits, of bytes that come in pieces.
class Hasher {
 public:
  static constexpr size_t kDigits = 16;

  Hasher();
  void add(std::string_view bytes);
  std::string hex() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

// Of the keys, values, assets and the tensors' names, types and shapes, in whatever order they come.
std::string fingerprint(const Container& described);

Value make_entry(std::string_view fingerprint, std::string_view payload);
// The payload, which points into `entry`. Other tools copy keys that they do not know while they change
// the rest, so an entry of another fingerprint, or of an unknown version, is ignored with a notice.
std::optional<std::string_view> read_entry(std::string_view key, const Value& entry,
                                           std::string_view fingerprint);

// The usual payload: metadata, packed, deflated and in Base64. Decoding throws kMalformed.
constexpr uint64_t kMaxInflatedBytes = uint64_t{1} << 27;
std::string encode_payload(const Metadata& content);
Metadata decode_payload(std::string_view payload);

// Assets as metadata, under "asset:NAME".
void add_assets(Metadata& content, const std::vector<Asset>& assets);
std::vector<Asset> assets_in(const Metadata& content);

}  // namespace aprhost::sdk

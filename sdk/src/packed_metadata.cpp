#include "aprhost/sdk/packed_metadata.hpp"

#include <unordered_set>
#include <vector>

#include "aprhost/sdk/boundary.hpp"

namespace aprhost::sdk {
namespace {

constexpr uint64_t kMaxKeys = 1 << 16;
constexpr uint64_t kMaxNameBytes = 65535;
constexpr uint64_t kMaxElements = 1 << 23;  // Strings and arrays inside arrays: each costs memory.
constexpr int kMaxArrayDepth = 16;

void pack_value(std::string& out, const aprh_value& value) {
  const auto* bytes = static_cast<const char*>(value.data);
  if (value.type == APRH_VALUE_STRING) return pack_text(out, {bytes, value.count});
  if (value.type != APRH_VALUE_ARRAY) {
    out.append(bytes, value_type_bytes(value.type));
    return;
  }
  put(out, value.element_type);
  put(out, value.count);
  if (value.element_type == APRH_VALUE_STRING) {
    for (const aprh_str text : std::span(static_cast<const aprh_str*>(value.data), value.count)) {
      pack_text(out, view(text));
    }
  } else if (value.element_type == APRH_VALUE_ARRAY) {
    for (const aprh_value& array : std::span(static_cast<const aprh_value*>(value.data), value.count)) {
      pack_value(out, array);
    }
  } else {
    out += std::string_view(bytes, value.count * value_type_bytes(value.element_type));
  }
}

std::string_view unpack_text(Cursor& cursor) { return cursor.take(cursor.read<uint64_t>()); }

const void* unpack_numbers(Cursor& cursor, uint32_t type, uint64_t count) {
  const std::string_view bytes = cursor.take(count, value_type_bytes(type));
  if (type == APRH_VALUE_BOOL && bytes.find_first_not_of("\0\1", 0, 2) != std::string_view::npos) {
    fail(Status::kMalformed, "a bool is neither 0 nor 1");
  }
  return bytes.data();
}

// Owns the tables of strings and arrays that the values point to.
class Unpacker {
 public:
  explicit Unpacker(std::shared_ptr<const void> bytes) : bytes_(std::move(bytes)) {}

  aprh_value value(Cursor& cursor) {
    const auto type = cursor.read<uint32_t>();
    if (type == APRH_VALUE_ARRAY) return array(cursor, 1);
    if (type != APRH_VALUE_STRING) return {type, 0, 1, unpack_numbers(cursor, type, 1)};
    const std::string_view text = unpack_text(cursor);
    return {type, 0, text.size(), text.data()};
  }

 private:
  aprh_value array(Cursor& cursor, int depth) {
    require_at_most("levels of arrays", depth, kMaxArrayDepth);
    const auto type = cursor.read<uint32_t>();
    const auto count = cursor.read<uint64_t>();
    if (value_type_bytes(type) != 0)
      return {APRH_VALUE_ARRAY, type, count, unpack_numbers(cursor, type, count)};

    cursor.require(count, sizeof(uint64_t));
    require_at_most("strings and arrays inside arrays", element_count_ += count, kMaxElements);
    if (count == 0) return {APRH_VALUE_ARRAY, type, 0, nullptr};
    if (type == APRH_VALUE_STRING) {
      std::vector<aprh_str>& texts = texts_.emplace_back(count);
      for (aprh_str& text : texts) text = to_abi(unpack_text(cursor));
      return {APRH_VALUE_ARRAY, type, count, texts.data()};
    }
    std::vector<aprh_value> arrays(count);
    for (aprh_value& inner : arrays) inner = array(cursor, depth + 1);
    return {APRH_VALUE_ARRAY, type, count, arrays_.emplace_back(std::move(arrays)).data()};
  }

  std::shared_ptr<const void> bytes_;
  std::vector<std::vector<aprh_str>> texts_;
  std::vector<std::vector<aprh_value>> arrays_;
  uint64_t element_count_ = 0;
};

}  // namespace

void pack_text(std::string& out, std::string_view text) {
  put<uint64_t>(out, text.size());
  out += text;
}

void pack_metadata(std::string& out, const Metadata& metadata) {
  for (const Metadata::Entry& entry : metadata) {
    pack_text(out, entry.key);
    put(out, entry.value.type());
    pack_value(out, entry.value.abi());
  }
}

std::string_view unpack_name(Cursor& cursor) {
  const std::string_view name = unpack_text(cursor);
  require_at_most("bytes in a name", name.size(), kMaxNameBytes);
  return name;
}

Metadata unpack_metadata(Cursor& cursor, uint64_t key_count, std::shared_ptr<const void> owner) {
  require_at_most("metadata keys", key_count, kMaxKeys);
  const auto unpacker = std::make_shared<Unpacker>(std::move(owner));
  Metadata metadata;
  std::unordered_set<std::string_view> seen;
  for (uint64_t i = 0; i < key_count; ++i) {
    const std::string_view key = with_subject("the metadata", [&] { return unpack_name(cursor); });
    if (!seen.insert(key).second) fail(Status::kMalformed, "there are two metadata keys named '", key, "'");
    const aprh_value value =
        with_subject(concat("metadata key '", key, "'"), [&] { return unpacker->value(cursor); });
    metadata.append(std::string(key), Value(value, unpacker));
  }
  return metadata;
}

}  // namespace aprhost::sdk

#include "plugins/formats/apr/types.hpp"

#include <algorithm>
#include <cstring>

#include "aprhost/sdk/blocks.hpp"
#include "aprhost/sdk/error.hpp"
#include "plugins/formats/apr/apr.hpp"
#include "plugins/formats/shared/layout.hpp"

namespace aprhost::formats {
namespace apr {
namespace {

using sdk::Tensor;

struct TypeId {
  uint8_t id;
  std::string_view name;
  bool portable = false;  // Both upstream readers take the id for this type.
};

// A type's first id is the one written.
constexpr TypeId kTypeIds[] = {{0, "f32", true},
                               {1, "f16", true},
                               {30, "bf16", true},
                               {12, "q4_k", true},
                               {14, "q6_k", true},
                               // GGUF's ids, as realizar's converter writes them.
                               {2, "q4_0"},
                               {3, "q4_1"},
                               {6, "q5_0"},
                               {7, "q5_1"},
                               {8, "q8_0"},
                               {10, "q2_k"},
                               {11, "q3_k"},
                               {13, "q5_k"},
                               {16, "iq2_xxs"},
                               {17, "iq2_xs"},
                               {18, "iq3_xxs"},
                               {19, "iq1_s"},
                               {20, "iq4_nl"},
                               {21, "iq3_s"},
                               {22, "iq2_s"},
                               {23, "iq4_xs"},
                               {29, "iq1_m"},
                               {34, "tq1_0"},
                               {35, "tq2_0"},
                               {39, "mxfp4"},
                               // The apr tool's.
                               {3, "f64"},
                               {4, "i32"},
                               {5, "i64"},
                               {6, "i8"},
                               {7, "u8"},
                               // No longer written.
                               {2, "bf16"},
                               {9, "q6_k"},
                               {10, "q8_0"}};

// Stored bytes in an encoding that the container has no type for.
struct Encoded {
  std::shared_ptr<const sdk::MappedFile> file;
  uint64_t offset;

  std::vector<std::byte> read(uint64_t at, uint64_t byte_count) const {
    std::vector<std::byte> bytes(byte_count);
    file->read(offset + at, bytes);
    return bytes;
  }
};

// APR-Q4 is Q4_0 with neighbours in one byte, where Q4_0 has values i and i + 16.
void to_q4_0(const std::byte* stored, std::byte* out) {
  sdk::BlockQ40 from;
  std::memcpy(&from, stored, sizeof from);
  sdk::BlockQ40 to{.scale = from.scale};
  for (int i = 0; i < 32; ++i) to.low[i % 16] |= (from.low[i / 2] >> (i % 2 * 4) & 15) << (i / 16 * 4);
  std::memcpy(out, &to, sizeof to);
}

void decode_apr_q4(const std::byte* block, std::span<float> out) {
  std::byte repacked[sizeof(sdk::BlockQ40)];
  to_q4_0(block, repacked);
  sdk::tensor_type("q4_0").decode(repacked, out);
  for (float& value : out) value += 0.0F;  // A block of zeros must not give -0, or a hole would go unseen.
}

Tensor repacked_as_q4_0(const IndexEntry& entry, const Encoded& stored) {
  const uint64_t row_bytes = entry.shape.back() / 32 * sizeof(sdk::BlockQ40);
  const auto read = [=](uint64_t first, uint64_t count, std::byte* out) {
    const std::vector<std::byte> blocks = stored.read(first * row_bytes, count * row_bytes);
    for (size_t at = 0; at < blocks.size(); at += sizeof(sdk::BlockQ40)) to_q4_0(&blocks[at], out + at);
  };
  return {entry.name, sdk::tensor_type("q4_0"), entry.shape, {.read = read}};
}

// APR-Q8 has one f32 scale in front of all the values.
Tensor decoded_apr_q8(const Tensor& floats, const Encoded& stored) {
  const auto read = [stored, row_values = floats.row_values()](uint64_t first, uint64_t count,
                                                               std::byte* out) {
    float scale;
    std::memcpy(&scale, stored.read(0, sizeof scale).data(), sizeof scale);
    for (const std::byte level : stored.read(sizeof scale + first * row_values, count * row_values)) {
      const float value = scale * static_cast<int8_t>(level);
      std::memcpy(out, &value, sizeof value);
      out += sizeof value;
    }
  };
  return {floats.name(), floats.type(), floats.shape(), {.read = read}};
}

// Rows start `row_stride` values apart in a run of blocks with the sizes of `like`, which may cross their
// ends.
Tensor decoded(const Tensor& floats, const Encoded& stored, const sdk::TensorType& like,
               decltype(sdk::TensorType::decode) decode, uint64_t row_stride) {
  const uint64_t row_values = floats.row_values();
  const auto read = [=, &like](uint64_t first, uint64_t count, std::byte* out) {
    if (count == 0 || row_values == 0) return;
    const uint64_t start = first * row_stride / like.block_values * like.block_values;
    std::vector<float> values(round_up((first + count - 1) * row_stride + row_values, like.block_values) -
                              start);
    const std::vector<std::byte> blocks = stored.read(like.bytes(start), like.bytes(values.size()));
    for (uint64_t at = 0; at < values.size(); at += like.block_values)
      decode(&blocks[like.bytes(at)], std::span(values).subspan(at, like.block_values));
    for (uint64_t row = first; row < first + count; ++row, out += row_values * sizeof(float))
      std::memcpy(out, &values[row * row_stride - start], row_values * sizeof(float));
  };
  return {floats.name(), floats.type(), floats.shape(), {.read = read}};
}

}  // namespace

std::optional<uint8_t> id_of(std::string_view type) {
  const auto* found = std::ranges::find(kTypeIds, type, &TypeId::name);
  return found == std::end(kTypeIds) ? std::nullopt : std::optional(found->id);
}

Tensor read_tensor(const IndexEntry& entry, const std::shared_ptr<const sdk::MappedFile>& file,
                   uint64_t data_offset, bool old_q4_k) {
  const Tensor floats(entry.name, sdk::tensor_type("f32"), entry.shape, {});  // Checks the shape.
  const uint64_t values = floats.value_count();
  const uint64_t row_values = floats.row_values();
  const Encoded stored{file, data_offset + entry.offset};
  const bool like_q4 = entry.byte_count == round_up(values, 32) / 32 * sizeof(sdk::BlockQ40);
  const uint8_t id = old_q4_k && entry.type_id == 8 && like_q4 ? 12 : entry.type_id;

  for (const TypeId& candidate : kTypeIds) {
    if (candidate.id != id) continue;
    const sdk::TensorType& type = sdk::tensor_type(candidate.name);
    if (row_values % type.block_values == 0 && type.bytes(values) == entry.byte_count) {
      return Tensor::mapped(entry.name, type, entry.shape, file, stored.offset);
    }
  }
  if ((id == 128 || id == 8) && like_q4) {
    return row_values % 32 == 0
               ? repacked_as_q4_0(entry, stored)
               : decoded(floats, stored, sdk::tensor_type("q4_0"), decode_apr_q4, row_values);
  }
  if ((id == 129 || id == 9) && entry.byte_count == values + sizeof(float)) {
    return decoded_apr_q8(floats, stored);
  }
  // Q4_K rows that are not whole blocks: each is padded, or the blocks run on.
  for (const uint64_t stride : {round_up(row_values, 256), row_values}) {
    if (id == 12 &&
        entry.byte_count == round_up(floats.row_count() * stride, 256) / 256 * sizeof(sdk::BlockQ4K)) {
      const sdk::TensorType& q4_k = sdk::tensor_type("q4_k");
      return decoded(floats, stored, q4_k, q4_k.decode, stride);
    }
  }
  if (id != 128 && id != 129 && std::ranges::count(kTypeIds, id, &TypeId::id) == 0) {
    sdk::fail(sdk::Status::kCannotLoad, "tensor '", entry.name, "': unknown tensor type id ", id);
  }
  sdk::fail(sdk::Status::kMalformed, "tensor '", entry.name, "' has ", entry.byte_count,
            " bytes, which fits no type with id ", id, " and shape ", sdk::to_string(entry.shape));
}

}  // namespace apr

bool Apr::is_portable(std::string_view type) noexcept {
  const auto* found = std::ranges::find(apr::kTypeIds, type, &apr::TypeId::name);
  return found != std::end(apr::kTypeIds) && found->portable;
}

}  // namespace aprhost::formats

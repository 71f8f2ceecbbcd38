#include "plugins/backends/cuda/pack.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "aprhost/sdk/blocks.hpp"
#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/half.hpp"

namespace aprhost::cuda {
namespace {

constexpr uint32_t kEachByte = 0x01010101;

template <class Number>
Number read(const void* bytes) {
  Number number;
  std::memcpy(&number, bytes, sizeof number);
  return number;
}

// 32 values of a row. The codes are unsigned, as the blocks store them.
struct Step {
  uint16_t group = 0;
  uint16_t scale = 0;    // The block's own f16 scale.
  uint16_t minimum = 0;  // Its f16 minimum, or the scale of its minimums.
  uint32_t quads[8] = {};

  // Puts `bits` bits from `shift` on of each byte at bit `to` of the codes from quad `first` on.
  void add(const uint8_t* bytes, uint32_t shift, uint32_t bits, uint32_t to, uint32_t first = 0,
           uint32_t count = 8) {
    for (uint32_t i = 0; i < count; ++i) {
      quads[first + i] |= (read<uint32_t>(bytes + 4 * i) >> shift & ((1U << bits) - 1) * kEachByte) << to;
    }
  }
  void add_nibbles(const uint8_t* bytes) {
    add(bytes, 0, 4, 0, 0, 4);
    add(bytes, 4, 4, 0, 4, 4);
  }
};

uint16_t two_bytes(int low, int high) { return (low & 255) | (high & 255) << 8; }

// Q4_0, Q4_1, Q5_0, Q5_1 and IQ4_NL.
template <class Block>
Step step_of(const Block& block, uint32_t) {
  Step step{block.scale, block.scale};
  if constexpr (requires { block.minimum; }) step.minimum = block.minimum;
  step.add_nibbles(block.low);
  if constexpr (requires { block.high; }) {
    // The product spreads four bits over four bytes.
    for (uint32_t i = 0; i < 8; ++i)
      step.quads[i] |= ((block.high >> 4 * i & 15) * 0x204081 & kEachByte) << 4;
  }
  return step;
}

Step step_of(const sdk::BlockQ80& block, uint32_t) {
  Step step{block.scale, block.scale};
  for (uint32_t i = 0; i < 8; ++i) step.quads[i] = read<uint32_t>(block.values + 4 * i) ^ 128 * kEachByte;
  return step;
}

Step step_of(const sdk::BlockQ2K& block, uint32_t g) {
  Step step{two_bytes(block.groups[2 * g], block.groups[2 * g + 1]), block.scale, block.minimum_scale};
  step.add(block.low + g / 4 * 32, g % 4 * 2, 2, 0);
  return step;
}

Step step_of(const sdk::BlockQ3K& block, uint32_t g) {
  const auto s = [&](uint32_t i) {
    return ((block.groups[i % 8] >> (i / 8 * 4) & 15) | (block.groups[8 + i % 4] >> (i / 4 * 2) & 3) << 4) -
           32;
  };
  Step step{two_bytes(s(2 * g), s(2 * g + 1)), block.scale};
  step.add(block.low + g / 4 * 32, g % 4 * 2, 2, 0);
  step.add(block.high, g, 1, 2);
  return step;
}

template <class Block>
Step step_with_six_bit_groups(const Block& block, uint32_t g) {
  const uint8_t* packed = block.groups;
  const int s = g < 4 ? packed[g] & 63 : (packed[g + 4] & 15) | (packed[g - 4] >> 6 << 4);
  const int m = g < 4 ? packed[g + 4] & 63 : (packed[g + 4] >> 4) | (packed[g] >> 6 << 4);
  Step step{two_bytes(s, m), block.scale, block.minimum_scale};
  step.add(block.low + g / 2 * 32, g % 2 * 4, 4, 0);
  return step;
}

Step step_of(const sdk::BlockQ4K& block, uint32_t g) { return step_with_six_bit_groups(block, g); }

Step step_of(const sdk::BlockQ5K& block, uint32_t g) {
  Step step = step_with_six_bit_groups(block, g);
  step.add(block.high, g, 1, 4);
  return step;
}

Step step_of(const sdk::BlockQ6K& block, uint32_t g) {
  Step step{two_bytes(block.groups[2 * g], block.groups[2 * g + 1]), block.scale};
  step.add(block.low + g / 4 * 64 + g % 2 * 32, g % 4 / 2 * 4, 4, 0);
  step.add(block.high + g / 4 * 32, g % 4 * 2, 2, 4);
  return step;
}

Step step_of(const sdk::BlockIq4Xs& block, uint32_t g) {
  const int s = (block.groups_low[g / 2] >> (g % 2 * 4) & 15) | (block.groups_high >> (g * 2) & 3) << 4;
  Step step{two_bytes(s - 32, 0), block.scale};
  step.add_nibbles(block.low + g * 16);
  return step;
}

// One row's place in a tile that starts as zeros.
struct Place {
  std::byte* tile;
  uint32_t pair;
  uint32_t side;
};

template <Form kForm>
void store_step(const Step& step, const Place& place, uint32_t index) {
  constexpr Layout kLayout = layout_of(kForm);
  std::byte* chunk = place.tile + size_t{index / kChunkSteps} * kLayout.chunk_bytes();
  index %= kChunkSteps;
  for (uint32_t i = 0; i < 8; ++i) {
    const uint32_t codes = step.quads[i] ^ (kLayout.is_signed() ? kEachByte << (kLayout.bits() - 1) : 0);
    const uint32_t quad = quad_index(index, i / 4, place.side);
    const auto store_plane = [&](uint32_t offset, uint32_t bits, uint32_t shift) {
      std::byte* word = chunk + offset + word_offset(bits, 4 * place.pair + i % 4, quad * bits / 8);
      const uint32_t merged = read<uint32_t>(word) | (codes >> shift & ((1U << bits) - 1) * kEachByte)
                                                         << quad * bits % 8;
      std::memcpy(word, &merged, sizeof merged);
    };
    store_plane(0, kLayout.low_bits, 0);
    if (kLayout.high_bits != 0) store_plane(kLayout.high_offset(), kLayout.high_bits, kLayout.low_bits);
  }
  const auto store_half = [&](uint32_t offset, uint32_t words, uint32_t word, uint16_t half) {
    std::memcpy(chunk + offset + (place.pair * words + word) * 4 + place.side * 2, &half, sizeof half);
  };
  store_half(kLayout.groups_offset(), kChunkSteps, index, step.group);
  const bool per_step = kLayout.groups == Groups::kScale;
  if (!per_step) store_half(kLayout.extra_offset(), kLayout.extra_words(), 0, step.scale);
  if (kLayout.has_minimum) {
    store_half(kLayout.extra_offset(), kLayout.extra_words(), per_step ? index : 1, step.minimum);
  }
}

// These return a bound on the magnitude of the row's weights.
template <Form kForm, class Block>
float pack_blocks(const std::byte* row, uint32_t depth, const Place& place) {
  constexpr Layout kLayout = layout_of(kForm);
  constexpr uint32_t kSteps = kLayout.groups == Groups::kScale ? 1 : 8;
  constexpr float kLargestCode = kLayout.has_table ? 128 : 1U << kLayout.bits();
  constexpr float kLargestGroup = kLayout.groups == Groups::kScale ? 1 : 128;
  int scale = 0;
  int minimum = 0;
  for (uint32_t first = 0; first < depth / kStepValues; first += kSteps, row += sizeof(Block)) {
    const auto block = read<Block>(row);
    for (uint32_t i = 0; i < kSteps; ++i) {
      const Step step = step_of(block, i);
      store_step<kForm>(step, place, first + i);
      scale = std::max(scale, step.scale & 0x7FFF);
      minimum = std::max(minimum, step.minimum & 0x7FFF);
    }
  }
  return (sdk::f16_to_float(scale) * kLargestCode + sdk::f16_to_float(minimum)) * kLargestGroup;
}

template <Form kForm, class Bits>
float pack_floats(const std::byte* row, uint32_t depth, const Place& place) {
  constexpr Layout kLayout = layout_of(kForm);
  constexpr Bits kMagnitude = static_cast<Bits>(~Bits{0}) >> 1;
  Bits largest = 0;
  for (uint32_t k = 0; k < depth; k += 4) {
    Bits values[4] = {};
    if (k + 4 <= depth) {
      std::memcpy(values, row + k * sizeof(Bits), sizeof values);
    } else {
      std::memcpy(values, row + k * sizeof(Bits), (depth - k) * sizeof(Bits));
    }
    for (const Bits value : values) largest = std::max<Bits>(largest, value & kMagnitude);
    const uint32_t quad = quad_index(k / kStepValues % kChunkSteps, k / 16 % 2, place.side);
    std::memcpy(place.tile + size_t{k / kChunkValues} * kLayout.chunk_bytes() +
                    word_offset(kLayout.low_bits, 4 * place.pair + k / 4 % 4, quad * sizeof(Bits)),
                values, sizeof values);
  }
  if (kForm == Form::kF16) return 0x1p14F;  // Its gain is one.
  return std::bit_cast<float>(uint32_t{largest} << (32 - kLayout.low_bits));
}

struct Packer {
  std::string_view type;
  Form form;
  float (*pack_row)(const std::byte* row, uint32_t depth, const Place& place);
};

template <Form kForm, class Unit>
constexpr Packer packer(std::string_view type) {
  if constexpr (is_float(kForm)) {
    return {type, kForm, pack_floats<kForm, Unit>};
  } else {
    return {type, kForm, pack_blocks<kForm, Unit>};
  }
}

constexpr Packer kPackers[] = {
    packer<Form::kF32, uint32_t>("f32"),
    packer<Form::kF16, uint16_t>("f16"),
    packer<Form::kBf16, uint16_t>("bf16"),
    packer<Form::kQ40, sdk::BlockQ40>("q4_0"),
    packer<Form::kQ41, sdk::BlockQ41>("q4_1"),
    packer<Form::kQ50, sdk::BlockQ50>("q5_0"),
    packer<Form::kQ51, sdk::BlockQ51>("q5_1"),
    packer<Form::kQ80, sdk::BlockQ80>("q8_0"),
    packer<Form::kQ2K, sdk::BlockQ2K>("q2_k"),
    packer<Form::kQ3K, sdk::BlockQ3K>("q3_k"),
    packer<Form::kQ4K, sdk::BlockQ4K>("q4_k"),
    packer<Form::kQ5K, sdk::BlockQ5K>("q5_k"),
    packer<Form::kQ6K, sdk::BlockQ6K>("q6_k"),
    packer<Form::kIq4Nl, sdk::BlockIq4Nl>("iq4_nl"),
    packer<Form::kIq4Xs, sdk::BlockIq4Xs>("iq4_xs"),
};

const Packer& packer_for(const sdk::Tensor& tensor) {
  const auto* found = std::ranges::find(kPackers, tensor.type().name, &Packer::type);
  if (found == std::end(kPackers)) {
    sdk::fail(sdk::Status::kCannotLoad, "weight '", tensor.name(), "' has the unsupported type ",
              tensor.type().name);
  }
  return *found;
}

}  // namespace

Matrix describe(const PairedRows& rows) {
  const sdk::Tensor& tensor = *rows.sides[0];
  const Form form = packer_for(tensor).form;
  return {.form = form,
          .tile_count = parts(pair_count(tensor.shape().end()[-2], rows.distance), kTilePairs),
          .chunk_count = parts(tensor.row_values(), kChunkValues),
          .chunk_bytes = layout_of(form).chunk_bytes()};
}

void pack(const PairedRows& rows, uint32_t first_tile, uint32_t tile_count, std::byte* tiles, float* gains) {
  const Matrix matrix = describe(rows);
  const Packer& chosen = packer_for(*rows.sides[0]);
  const size_t tile_bytes = size_t{matrix.chunk_count} * matrix.chunk_bytes;
  std::fill_n(tiles, tile_count * tile_bytes, std::byte{0});
  std::fill_n(gains, tile_count * 2 * kTilePairs, 1.0F);

  const uint32_t row_count = rows.sides[0]->shape().end()[-2];
  const uint64_t expert_start = uint64_t{rows.expert} * row_count;
  const uint32_t first_pair = first_tile * kTilePairs;
  const uint32_t pairs = std::min(tile_count * kTilePairs, pair_count(row_count, rows.distance) - first_pair);
  const uint32_t first_row = first_of_pair(first_pair, rows.distance);
  const uint32_t end_row =
      std::min(first_of_pair(first_pair + pairs - 1, rows.distance) + rows.distance + 1, row_count);
  std::vector<std::byte> scratch;
  const std::byte* source = nullptr;
  for (uint32_t side = 0; side < 2; ++side) {
    const sdk::Tensor& tensor = *rows.sides[side];
    if (side == 0 || &tensor != rows.sides[0])
      source = tensor.rows(expert_start + first_row, end_row - first_row, scratch);
    for (uint32_t pair = 0; pair < pairs; ++pair) {
      const uint32_t row = first_of_pair(first_pair + pair, rows.distance) + side * rows.distance;
      if (row >= row_count) continue;
      const float bound =
          chosen.pack_row(source + (row - first_row) * tensor.row_bytes(), tensor.row_values(),
                          {tiles + pair / kTilePairs * tile_bytes, pair % kTilePairs, side});
      gains[2 * pair + side] = std::bit_cast<float>(gain_bits(std::bit_cast<uint32_t>(bound)));
    }
  }
  for (const sdk::Tensor* tensor : rows.sides) tensor->evict(expert_start + first_row, end_row - first_row);
}

}  // namespace aprhost::cuda

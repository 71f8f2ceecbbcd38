#include "aprhost/sdk/tensor_type.hpp"

#include <bit>

#include "aprhost/sdk/blocks.hpp"
#include "aprhost/sdk/error.hpp"
#include "decode.hpp"

namespace aprhost::sdk {
namespace {

static_assert(std::endian::native == std::endian::little, "every format is read in place");

constexpr TensorType kTypes[] = {
    {"f32", 1, 4, decode::f32},
    {"f16", 1, 2, decode::f16},
    {"bf16", 1, 2, decode::bf16},
    {"q4_0", 32, sizeof(BlockQ40), decode::q4_0},
    {"q4_1", 32, sizeof(BlockQ41), decode::q4_1},
    {"q5_0", 32, sizeof(BlockQ50), decode::q5_0},
    {"q5_1", 32, sizeof(BlockQ51), decode::q5_1},
    {"q8_0", 32, sizeof(BlockQ80), decode::q8_0},
    {"q2_k", 256, sizeof(BlockQ2K), decode::q2_k},
    {"q3_k", 256, sizeof(BlockQ3K), decode::q3_k},
    {"q4_k", 256, sizeof(BlockQ4K), decode::q4_k},
    {"q5_k", 256, sizeof(BlockQ5K), decode::q5_k},
    {"q6_k", 256, sizeof(BlockQ6K), decode::q6_k},
    {"iq4_nl", 32, sizeof(BlockIq4Nl), decode::iq4_nl},
    {"iq4_xs", 256, sizeof(BlockIq4Xs), decode::iq4_xs},
    // Known by size only.
    {"bool", 1, 1},
    {"u8", 1, 1},
    {"i8", 1, 1},
    {"u16", 1, 2},
    {"i16", 1, 2},
    {"u32", 1, 4},
    {"i32", 1, 4},
    {"u64", 1, 8},
    {"i64", 1, 8},
    {"f64", 1, 8},
    {"f8_e4m3", 1, 1},
    {"f8_e5m2", 1, 1},
    {"iq1_s", 256, 50},
    {"iq1_m", 256, 56},
    {"iq2_xxs", 256, 66},
    {"iq2_xs", 256, 74},
    {"iq2_s", 256, 82},
    {"iq3_xxs", 256, 98},
    {"iq3_s", 256, 110},
    {"tq1_0", 256, 54},
    {"tq2_0", 256, 66},
    {"mxfp4", 32, 17},
    {"nvfp4", 64, 36},
    {"q1_0", 128, 18},
};

}  // namespace

std::span<const TensorType> tensor_types() { return kTypes; }

const TensorType& tensor_type(std::string_view name) {
  for (const TensorType& type : kTypes) {
    if (type.name == name) return type;
  }
  fail(Status::kCannotLoad, "unknown tensor type '", name, "'");
}

}  // namespace aprhost::sdk

#include "tests/plugins/cpu_isa/emulated/intrinsics.hpp"

#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/shuffle.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace aprhost::emulated {
namespace {

using Ints = int32_t __attribute__((vector_size(64)));

// SIMDe has types of its own for the same bits.
template <class To, class From>
To as(From from) {
  return __builtin_bit_cast(To, from);
}
simde__m512 theirs(__m512 x) { return as<simde__m512>(x); }
simde__m512i theirs(__m512i x) { return as<simde__m512i>(x); }

struct Halves {
  __m256 low;
  __m256 high;
};

void require(bool condition, const char* fault) {
  if (condition) return;
  std::fprintf(stderr, "emulated processor: %s\n", fault);
  std::abort();
}

struct Configuration {
  uint8_t palette;
  uint8_t start_row;
  uint8_t reserved[14];
  uint16_t row_bytes[16];
  uint8_t rows[16];
};

struct Tiles {
  Configuration configuration;
  uint32_t words[8][16][16];
};

thread_local Tiles tiles;

struct Shape {
  size_t rows;
  size_t words;
};

Shape shape_of(int tile) {
  const Configuration& c = tiles.configuration;
  require(c.palette == 1, "this thread has not configured its tiles");
  require(tile >= 0 && tile < 8 && c.rows[tile] != 0 && c.row_bytes[tile] % 4 == 0, "not a valid tile");
  return {c.rows[tile], c.row_bytes[tile] / size_t{4}};
}

// tdpbf16ps and vdpbf16ps take subnormal numbers for zero, and make none.
constexpr unsigned kFlushSubnormals = 0x8040;

}  // namespace

__m512 set1_ps(float x) { return as<__m512>(simde_mm512_set1_ps(x)); }
__m512i set1_epi32(int x) { return as<__m512i>(simde_mm512_set1_epi32(x)); }
__m512i broadcast_i32x4(__m128i x) { return as<__m512i>(simde_mm512_broadcast_i32x4(x)); }
__m512 fmadd_ps(__m512 a, __m512 b, __m512 c) {
  return as<__m512>(simde_mm512_fmadd_ps(theirs(a), theirs(b), theirs(c)));
}
__m512 max_ps(__m512 a, __m512 b) { return as<__m512>(simde_mm512_max_ps(theirs(a), theirs(b))); }
__m512 min_ps(__m512 a, __m512 b) { return as<__m512>(simde_mm512_min_ps(theirs(a), theirs(b))); }
__m512i dpbusd_epi32(__m512i sums, __m512i a, __m512i b) {
  return as<__m512i>(simde_mm512_dpbusd_epi32(theirs(sums), theirs(a), theirs(b)));
}
__m512i dpwssd_epi32(__m512i sums, __m512i a, __m512i b) {
  return as<__m512i>(simde_mm512_dpwssd_epi32(theirs(sums), theirs(a), theirs(b)));
}
__m512i shuffle_epi8(__m512i a, __m512i b) {
  return as<__m512i>(simde_mm512_shuffle_epi8(theirs(a), theirs(b)));
}
__m512i mask_shuffle_epi8(__m512i rest, __mmask64 mask, __m512i a, __m512i b) {
  return as<__m512i>(simde_mm512_mask_shuffle_epi8(theirs(rest), mask, theirs(a), theirs(b)));
}

__m512 cvtph_ps(__m256i x) {
  return as<__m512>(
      Halves{_mm256_cvtph_ps(_mm256_castsi256_si128(x)), _mm256_cvtph_ps(_mm256_extracti128_si256(x, 1))});
}

__m256i cvtps_ph(__m512 x, int rounding) {
  require(rounding == _MM_FROUND_TO_NEAREST_INT, "this rounding is not emulated");
  const auto halves = as<Halves>(x);
  return _mm256_set_m128i(_mm256_cvtps_ph(halves.high, _MM_FROUND_TO_NEAREST_INT),
                          _mm256_cvtps_ph(halves.low, _MM_FROUND_TO_NEAREST_INT));
}

__m512i cvtps_epi32(__m512 x) {
  const auto halves = as<Halves>(x);
  return as<__m512i>(
      Halves{as<__m256>(_mm256_cvtps_epi32(halves.low)), as<__m256>(_mm256_cvtps_epi32(halves.high))});
}

__m128i cvtepi32_epi8(__m512i x) {
  using Bytes = int8_t __attribute__((vector_size(16)));
  return as<__m128i>(__builtin_convertvector(as<Ints>(x), Bytes));
}

__m256i cvtepi32_epi16(__m512i x) {
  using Shorts = int16_t __attribute__((vector_size(32)));
  return as<__m256i>(__builtin_convertvector(as<Ints>(x), Shorts));
}

int reduce_max_epi32(__m512i x) {
  const auto lanes = as<Ints>(x);
  int largest = lanes[0];
  for (int i = 1; i < 16; ++i) largest = lanes[i] > largest ? lanes[i] : largest;
  return largest;
}

// To nearest even. Subnormal numbers become zero, and NaNs quiet.
__m512bh cvtne2ps_pbh(__m512 high, __m512 low) {
  std::array<uint16_t, 32> rounded;
  for (size_t i = 0; i < rounded.size(); ++i) {
    const float x = i < 16 ? low[i] : high[i - 16];
    uint32_t bits = as<uint32_t>(x);
    if (std::isnan(x)) {
      bits |= 0x400000;
    } else if (std::fpclassify(x) == FP_SUBNORMAL) {
      bits &= 0x80000000;
    } else {
      bits += 0x7FFF + (bits >> 16 & 1);
    }
    rounded[i] = bits >> 16;
  }
  return as<__m512bh>(rounded);
}

// Two FMAs, first for the high half of each pair and then for the low one.
__m512 dpbf16_ps(__m512 sums, __m512bh a, __m512bh b) {
  using Words = uint32_t __attribute__((vector_size(64)));
  const unsigned control = _mm_getcsr();
  _mm_setcsr(control | kFlushSubnormals);
  asm volatile("" : "+m"(sums));  // The compiler does not know that arithmetic depends on that register.
  sums = fmadd_ps(as<__m512>(as<Words>(a) & 0xFFFF0000U), as<__m512>(as<Words>(b) & 0xFFFF0000U), sums);
  sums = fmadd_ps(as<__m512>(as<Words>(a) << 16), as<__m512>(as<Words>(b) << 16), sums);
  asm volatile("" : "+m"(sums));
  _mm_setcsr(control);
  return sums;
}

__m256i dpbusd_avx_epi32(__m256i sums, __m256i a, __m256i b) { return simde_mm256_dpbusd_epi32(sums, a, b); }
__m256i dpwssd_avx_epi32(__m256i sums, __m256i a, __m256i b) { return simde_mm256_dpwssd_epi32(sums, a, b); }

void tile_loadconfig(const void* configuration) {
  tile_release();
  Configuration& c = tiles.configuration;
  std::memcpy(&c, configuration, sizeof c);
  require(c.palette == 1 && c.start_row == 0, "not a fresh palette 1");
  for (const uint8_t byte : c.reserved) require(byte == 0, "a reserved byte is set");
  for (int tile = 0; tile < 16; ++tile) {
    require(c.row_bytes[tile] <= (tile < 8 ? 64 : 0) && c.rows[tile] <= (tile < 8 ? 16 : 0) &&
                (c.row_bytes[tile] == 0) == (c.rows[tile] == 0),
            "a tile has no valid shape");
  }
}

void tile_release() { tiles = {}; }

void tile_zero(int tile) {
  shape_of(tile);
  std::memset(tiles.words[tile], 0, sizeof tiles.words[tile]);
}

void tile_loadd(int tile, const void* base, size_t stride) {
  tile_zero(tile);
  const Shape shape = shape_of(tile);
  for (size_t row = 0; row < shape.rows; ++row)
    std::memcpy(tiles.words[tile][row], static_cast<const char*>(base) + row * stride, 4 * shape.words);
}

void tile_stored(int tile, void* base, size_t stride) {
  const Shape shape = shape_of(tile);
  for (size_t row = 0; row < shape.rows; ++row)
    std::memcpy(static_cast<char*>(base) + row * stride, tiles.words[tile][row], 4 * shape.words);
}

// The first and the second of each pair are summed apart, then together, and then added to the tile.
void tile_dpbf16ps(int sums, int a, int b) {
  using Words = uint32_t __attribute__((vector_size(32)));
  const Shape shape = shape_of(sums);
  const size_t depth = shape_of(a).words;
  require(sums != a && sums != b && a != b, "the tiles are not distinct");
  require(shape_of(a).rows == shape.rows && shape_of(b).rows == depth && shape_of(b).words == shape.words,
          "the tiles' shapes do not match");
  auto& words = tiles.words;
  const auto load = [](const uint32_t* from) {
    return as<Words>(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
  };
  const unsigned control = _mm_getcsr();
  _mm_setcsr(control | kFlushSubnormals);
  for (size_t m = 0; m < shape.rows; ++m) {
    for (size_t n = 0; n < shape.words; n += 8) {
      __m256 first = {};
      __m256 second = {};
      for (size_t k = 0; k < depth; ++k) {
        const Words x = Words{} + words[a][m][k];
        const Words y = load(&words[b][k][n]);
        first = _mm256_fmadd_ps(as<__m256>(x << 16), as<__m256>(y << 16), first);
        second = _mm256_fmadd_ps(as<__m256>(x & 0xFFFF0000U), as<__m256>(y & 0xFFFF0000U), second);
      }
      const __m256 total = as<__m256>(load(&words[sums][m][n])) + (first + second);
      std::memcpy(&words[sums][m][n], &total, sizeof total);
    }
  }
  _mm_setcsr(control);
}

}  // namespace aprhost::emulated

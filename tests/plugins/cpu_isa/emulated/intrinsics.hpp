// The AVX-VNNI, AVX-512 and AMX intrinsics that the kernels use, for a processor with AVX2.
//
// Each is SIMDe's where SIMDe has it, else the processor's own on each half, else a loop that follows Intel's
// pseudocode. They are not inlined, which keeps the build short.
#pragma once

#include <immintrin.h>

#include <cstddef>

namespace aprhost::emulated {

__m512 set1_ps(float x);
__m512i set1_epi32(int x);
__m512i broadcast_i32x4(__m128i x);
__m512 fmadd_ps(__m512 a, __m512 b, __m512 c);
__m512 max_ps(__m512 a, __m512 b);
__m512 min_ps(__m512 a, __m512 b);
__m512i dpbusd_epi32(__m512i sums, __m512i a, __m512i b);
__m512i dpwssd_epi32(__m512i sums, __m512i a, __m512i b);
__m512i shuffle_epi8(__m512i a, __m512i b);
__m512i mask_shuffle_epi8(__m512i rest, __mmask64 mask, __m512i a, __m512i b);
__m512 cvtph_ps(__m256i x);
__m256i cvtps_ph(__m512 x, int rounding);
__m512i cvtps_epi32(__m512 x);
__m128i cvtepi32_epi8(__m512i x);
__m256i cvtepi32_epi16(__m512i x);
int reduce_max_epi32(__m512i x);
__m512bh cvtne2ps_pbh(__m512 high, __m512 low);
__m512 dpbf16_ps(__m512 sums, __m512bh a, __m512bh b);
__m256i dpbusd_avx_epi32(__m256i sums, __m256i a, __m256i b);
__m256i dpwssd_avx_epi32(__m256i sums, __m256i a, __m256i b);

// Each thread has its own tiles. These abort wherever the processor would fault.
void tile_loadconfig(const void* configuration);
void tile_release();
void tile_zero(int tile);
void tile_loadd(int tile, const void* base, size_t stride);
void tile_stored(int tile, void* base, size_t stride);
void tile_dpbf16ps(int sums, int a, int b);

}  // namespace aprhost::emulated

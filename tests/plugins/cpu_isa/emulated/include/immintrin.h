// Stands in for the compiler's header, so that the folders of later instruction sets compile unchanged for
// AVX2. An intrinsic of theirs that is missing here does not compile.
#pragma once

#include_next <immintrin.h>

#include "tests/plugins/cpu_isa/emulated/intrinsics.hpp"

#undef _mm512_cvtps_ph
#undef _tile_zero
#undef _tile_loadd
#undef _tile_stream_loadd
#undef _tile_stored
#undef _tile_dpbf16ps

#define _mm512_set1_ps aprhost::emulated::set1_ps
#define _mm512_set1_epi32 aprhost::emulated::set1_epi32
#define _mm512_broadcast_i32x4 aprhost::emulated::broadcast_i32x4
#define _mm512_fmadd_ps aprhost::emulated::fmadd_ps
#define _mm512_max_ps aprhost::emulated::max_ps
#define _mm512_min_ps aprhost::emulated::min_ps
#define _mm512_dpbusd_epi32 aprhost::emulated::dpbusd_epi32
#define _mm512_dpwssd_epi32 aprhost::emulated::dpwssd_epi32
#define _mm512_shuffle_epi8 aprhost::emulated::shuffle_epi8
#define _mm512_mask_shuffle_epi8 aprhost::emulated::mask_shuffle_epi8
#define _mm512_cvtph_ps aprhost::emulated::cvtph_ps
#define _mm512_cvtps_ph aprhost::emulated::cvtps_ph
#define _mm512_cvtps_epi32 aprhost::emulated::cvtps_epi32
#define _mm512_cvtepi32_epi8 aprhost::emulated::cvtepi32_epi8
#define _mm512_cvtepi32_epi16 aprhost::emulated::cvtepi32_epi16
#define _mm512_reduce_max_epi32 aprhost::emulated::reduce_max_epi32
#define _mm512_cvtne2ps_pbh aprhost::emulated::cvtne2ps_pbh
#define _mm512_dpbf16_ps aprhost::emulated::dpbf16_ps
#define _mm256_dpbusd_avx_epi32 aprhost::emulated::dpbusd_avx_epi32
#define _mm256_dpwssd_avx_epi32 aprhost::emulated::dpwssd_avx_epi32
#define _tile_loadconfig aprhost::emulated::tile_loadconfig
#define _tile_release aprhost::emulated::tile_release
#define _tile_zero aprhost::emulated::tile_zero
#define _tile_loadd aprhost::emulated::tile_loadd
#define _tile_stream_loadd aprhost::emulated::tile_loadd
#define _tile_stored aprhost::emulated::tile_stored
#define _tile_dpbf16ps aprhost::emulated::tile_dpbf16ps

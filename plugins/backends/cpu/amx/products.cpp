// Products of prompts. While the tile unit multiplies one piece of the weights, two panels of a whole span,
// the vector units decode the next.
//
// Quantized weights and their activations are both rounded to bf16, which loses less than rounding the
// activations to int8. Weights of 16 bits stay exact, and their activations keep 16 bits. f32 is left to
// avx512.
#include "plugins/backends/cpu/amx/weights.hpp"

namespace aprhost::cpu::amx {
namespace {

constexpr size_t kPanels = 2;
// Of each prepared row. A whole block of rows then takes 768 KiB of the second cache.
constexpr size_t kSpanLines = 48;
static_assert(kSpareRows >= kTileRows - 1);

using Walk = dot::Walk<Amx, kPanels>;

template <Form kForm>
constexpr size_t kInputParts = kLayouts[kForm].bits > 8 ? 2 : 1;
template <Form kForm>
constexpr size_t kWeightParts = kForm == kF16 ? 2 : 1;

// A piece on its way into [slice][panel][part].
struct Decoding {
  const std::byte* packed[kPanels];
  uintptr_t ahead[kPanels];  // The piece after it.
  Tile* out;
  size_t count;  // Of slices in both panels.
  size_t done = 0;
};

template <Form kForm>
[[gnu::always_inline]] inline SliceDecoder<kForm> take_slice(Decoding& decoding) {
  constexpr size_t kBytes = dot::kBytesPerSlice<kForm>;
  const size_t index = decoding.done++;
  dot::fetch<Amx, 1, kBytes, 2>(decoding.ahead[index % kPanels] + index / kPanels * kBytes, 0);
  return {decoding.packed[index % kPanels], index / kPanels, decoding.out + index * kWeightParts<kForm>};
}

template <Form kForm>
void decode_rest(Decoding& decoding) {
  while (decoding.done < decoding.count) {
    const SliceDecoder<kForm> decoder = take_slice<kForm>(decoding);
#pragma GCC unroll 8
    for (size_t quad = 0; quad < kSliceQuads; ++quad) decoder.decode(quad);
  }
}

// A quad is decoded after each product. More at once would leave the tile unit idle.
template <Form kForm>
void tall_pass(Pass pass, Decoding& decoding) {
  while (pass.slices >= 2 && decoding.done < decoding.count) {
    const SliceDecoder<kForm> decoder = take_slice<kForm>(decoding);
#pragma GCC unroll 2
    for (size_t first = 0; first < kSliceQuads; first += 4) {
      step<true, kInputParts<kForm>, kWeightParts<kForm>>(
          pass, [&](size_t quad) __attribute__((always_inline)) { decoder.decode(first + quad); });
    }
  }
  finish_pass<true, kInputParts<kForm>, kWeightParts<kForm>>(pass);
}

// What differs between the forms.
struct Method {
  size_t block_bytes;
  size_t block_slices;
  size_t input_parts;
  void (*decode_rest)(Decoding& decoding);
  void (*tall_pass)(Pass pass, Decoding& decoding);
  void (*short_pass)(Pass pass);
};

Decoding start_decoding(const Product& p, const Method& method, const Walk& piece, Tile* out) {
  Walk next = piece;
  next.advance();
  const std::byte* packed = piece.packed(method.block_bytes);
  const auto ahead = reinterpret_cast<uintptr_t>(next.packed(method.block_bytes));
  return {.packed = {packed, piece.is_done() ? packed : packed + piece.panel_step() * p.panel_bytes},
          .ahead = {ahead, ahead + p.panel_bytes},
          .out = out,
          .count = piece.is_done() ? 0 : kPanels * piece.block_count() * method.block_slices};
}

template <bool kIsTall>
void run_pass(const Method& method, Pass pass, Decoding& decoding, Sums sums, bool is_first) {
  publish(sums.first);
  is_first ? zero_sums<kIsTall>() : load_sums<kIsTall>(sums);
  kIsTall ? method.tall_pass(pass, decoding) : method.short_pass(pass);
  store_sums<kIsTall>(sums);
}

void copy_sums(Sums from, Sums to, size_t row_count) {
  for (size_t i = 0; i < row_count * kPanels; ++i) {
    generic::store<Amx>(to.of(i % kPanels) + i / kPanels * to.stride,
                        generic::load<Amx>(from.of(i % kPanels) + i / kPanels * from.stride));
  }
}

void multiply_piece(const Product& p, const Method& method, const Walk& piece, const Tile* tiles,
                    Decoding& decoding) {
  // Tiles store whole, so the sums of the last rows go through here.
  alignas(kLineBytes) float spare[kPassRows][kPanels * kPanelRows];
  const size_t first_line = piece.block() * method.block_slices * method.input_parts;
  publish(tiles);
  for (size_t row = 0; row < p.row_count; row += kPassRows) {
    const size_t rows = generic::least<Amx>(p.row_count - row, kPassRows);
    const Sums out = {p.out + row * p.out_stride + piece.panel() * kPanelRows, p.out_stride,
                      piece.panel_step() * kPanelRows};
    const bool is_whole = rows % kTileRows == 0;
    const Sums sums = is_whole ? out : Sums{spare[0], kPanels * kPanelRows};
    const Pass pass = {p.inputs + row * p.input_stride + first_line * kLineBytes, p.input_stride, tiles,
                       piece.block_count() * method.block_slices};
    if (!is_whole && !piece.is_first_span()) copy_sums(out, sums, rows);
    (rows > kTileRows ? run_pass<true> : run_pass<false>)(method, pass, decoding, sums,
                                                          piece.is_first_span());
    if (!is_whole) copy_sums(sums, out, rows);
  }
}

void multiply(const Product& p, const Method& method) {
  const size_t span_blocks = kSpanLines / (method.block_slices * method.input_parts);
  alignas(kLineBytes) Tile stages[2][kSpanLines * kPanels];
  Walk next(p, span_blocks, span_blocks);
  Decoding decoding = start_decoding(p, method, next, stages[0]);
  const TileUse use;
  for (size_t turn = 0; !next.is_done(); ++turn) {
    method.decode_rest(decoding);
    const Walk piece = next;
    next.advance();
    decoding = start_decoding(p, method, next, stages[(turn + 1) % 2]);
    multiply_piece(p, method, piece, stages[turn % 2], decoding);
  }
}

template <Form kForm = kF16>
void add_forms(Kernels& kernels) {
  constexpr size_t kParts = kInputParts<kForm>;
  static constexpr Method kMethod = {.block_bytes = kLayouts[kForm].block_bytes,
                                     .block_slices = kLayouts[kForm].block_values / kSliceValues,
                                     .input_parts = kParts,
                                     .decode_rest = decode_rest<kForm>,
                                     .tall_pass = tall_pass<kForm>,
                                     .short_pass = finish_pass<false, kParts, kWeightParts<kForm>>};
  kernels.prompt_matrix[kForm] = {kMethod.block_slices * kParts * kLineBytes, split_row<kParts>,
                                  [](const Product& product) { multiply(product, kMethod); }};
  if constexpr (kForm + 1 < kFormCount) add_forms<static_cast<Form>(kForm + 1)>(kernels);
}

}  // namespace

void add_products(Kernels& kernels) { add_forms(kernels); }

}  // namespace aprhost::cpu::amx

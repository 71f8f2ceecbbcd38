// One attention node's part of every page of the cache, in the layout of layout.hpp.
#pragma once

#include <algorithm>

#include "aprhost/sdk/half.hpp"
#include "aprhost/sdk/precision.hpp"
#include "plugins/backends/cpu/operations/operation.hpp"

namespace aprhost::cpu {

static_assert(kPagePositions == APRH_PAGE_TOKENS);

class LayerCache {
 public:
  // The key or the value of one head at one position.
  struct Entry {
    std::byte* keys;  // Of the head, in the page.
    size_t slot;
    bool is_value;
  };

  LayerCache(const sdk::Node& node, Context& context)
      : head_size(node.head_size),
        padded_size(round_up(head_size, kPanelRows)),
        head_count(context.graph.input_width(node, 1) / head_size),
        is_f32(sdk::needs_f32_cache(context.graph, node)),
        context_(context),
        owner_(context.graph.cache_owner(node)),
        kind_(node.window != 0 ? CacheKind::kWindowPage : CacheKind::kPage) {}

  void reserve() const {
    context_.reserve_cache(context_.graph.nodes[owner_], kind_, head_count * head_bytes());
  }

  // The keys of the page that holds a position of a row's sequence.
  std::byte* keys(size_t row, size_t position, size_t head) const {
    const Rows& rows = context_.rows;
    const aprh_page_table* tables = kind_ == CacheKind::kPage ? rows.page_tables : rows.window_tables;
    return keys(tables[rows.sequences[row]].pages[position / kPagePositions], head);
  }
  // The bytes from a head's keys to its scales.
  size_t scales_at() const {
    return kPagePositions * (head_size + padded_size) * (is_f32 ? sizeof(float) : sizeof(uint16_t));
  }
  bool has_scales() const { return context_.has_scales[owner_].load(std::memory_order_relaxed); }

  // Visits a page's first positions in the order of the neutral layout.
  template <class Visit>
  void for_each_head(size_t page, size_t token_count, Visit visit) const {
    for (const bool is_value : {false, true}) {
      for (size_t slot = 0; slot < token_count; ++slot) {
        for (size_t head = 0; head < head_count; ++head) visit(Entry{keys(page, head), slot, is_value});
      }
    }
  }

  size_t scratch_bytes() const { return padded_size * (sizeof(float) + sizeof(uint16_t)); }
  // `x` starts with the head's elements, and has room for scratch_bytes().
  void write(const Entry& entry, float* x) const {
    std::fill(x + head_size, x + padded_size, 0);
    if (is_f32) {
      // Adding x * 0 turns an infinity into a NaN, which the host will see.
      for (size_t i = 0; i < head_size; ++i) x[i] += x[i] * 0;
      return scatter(entry, x);
    }
    auto* halves = reinterpret_cast<uint16_t*>(x + padded_size);
    scale_of(entry) = context_.kernels.narrow(x, padded_size, halves);
    if (scale_of(entry) != 1 && !has_scales())
      context_.has_scales[owner_].store(true, std::memory_order_relaxed);
    scatter(entry, halves);
  }

  void read(const Entry& entry, float* out) const {
    for (size_t i = 0; i < head_size; ++i) {
      out[i] = is_f32 ? *element<float>(entry, i)
                      : sdk::f16_to_float(*element<uint16_t>(entry, i)) * scale_of(entry);
    }
  }

  const size_t head_size;
  const size_t padded_size;
  const size_t head_count;
  const bool is_f32;

 private:
  size_t head_bytes() const { return scales_at() + (is_f32 ? 0 : 2 * kPagePositions * sizeof(float)); }
  std::byte* keys(size_t page, size_t head) const {
    return context_.cache_of<std::byte>(context_.graph.nodes[owner_], kind_, page) + head * head_bytes();
  }
  float& scale_of(const Entry& entry) const {
    return reinterpret_cast<float*>(entry.keys +
                                    scales_at())[(entry.is_value ? kPagePositions : 0) + entry.slot];
  }

  template <class Element>
  Element* element(const Entry& entry, size_t i) const {
    auto* keys = reinterpret_cast<Element*>(entry.keys);
    const size_t slot = entry.slot;
    if (!entry.is_value) return keys + (slot / kPanelRows * head_size + i) * kPanelRows + slot % kPanelRows;
    return keys + kPagePositions * head_size + (i / kPanelRows * kPagePositions + slot) * kPanelRows +
           i % kPanelRows;
  }

  template <class Element>
  void scatter(const Entry& entry, const Element* x) const {
    auto* first = element<Element>(entry, 0);
    if (entry.is_value) {
      for (size_t i = 0; i < head_size; i += kPanelRows)
        std::copy_n(x + i, kPanelRows, first + i * kPagePositions);
    } else {
      for (size_t i = 0; i < head_size; ++i) first[i * kPanelRows] = x[i];
    }
  }

  Context& context_;
  size_t owner_;  // The node whose cache it is.
  CacheKind kind_;
};

}  // namespace aprhost::cpu

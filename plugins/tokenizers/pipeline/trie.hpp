// Finds the tokens that a text starts with.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "aprhost/sdk/pieces.hpp"

namespace aprhost::tokenizers {

class Trie {
 public:
  // `text` is not empty. Of equal texts the last counts.
  void insert(std::string_view text, int32_t token);

  bool empty() const { return tokens_.size() == 1; }
  bool may_start_with(char byte) const { return roots_[static_cast<uint8_t>(byte)] != 0; }

  // Calls `visit(token, byte_count)`, shortest first. `text` is not empty.
  template <class Visit>
  void for_each_prefix(std::string_view text, Visit&& visit) const {
    uint32_t node = roots_[static_cast<uint8_t>(text[0])];
    for (size_t length = 1; node != 0; ++length) {
      if (tokens_[node] != sdk::kNoToken) visit(tokens_[node], length);
      if (length == text.size()) return;
      node = edges_[slot_of(key_of(node, text[length]))].child;
    }
  }

 private:
  struct Edge {
    uint32_t key = 0;
    uint32_t child = 0;  // Zero in a free slot.
  };

  static uint32_t key_of(uint32_t node, char byte) { return node << 8 | static_cast<uint8_t>(byte); }

  size_t slot_of(uint32_t key) const {
    for (size_t i = key * 0x9E3779B97F4A7C15 >> 32;; ++i) {
      i &= edges_.size() - 1;
      if (edges_[i].child == 0 || edges_[i].key == key) return i;
    }
  }

  uint32_t add_node();
  void make_room();

  std::array<uint32_t, 256> roots_{};
  std::vector<Edge> edges_ = std::vector<Edge>(16);
  std::vector<int32_t> tokens_ = {sdk::kNoToken};  // By node. There is no node zero.
};

}  // namespace aprhost::tokenizers

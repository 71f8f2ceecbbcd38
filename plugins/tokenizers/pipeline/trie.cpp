#include "plugins/tokenizers/pipeline/trie.hpp"

#include <algorithm>
#include <utility>

#include "aprhost/sdk/error.hpp"

namespace aprhost::tokenizers {
namespace {

constexpr uint32_t kMaxNodes = 1 << 22;  // A key holds a node and a byte, and the table is sparse.

}  // namespace

void Trie::insert(std::string_view text, int32_t token) {
  uint32_t& root = roots_[static_cast<uint8_t>(text[0])];
  if (root == 0) root = add_node();
  uint32_t node = root;
  for (const char byte : text.substr(1)) {
    make_room();
    const uint32_t key = key_of(node, byte);
    Edge& edge = edges_[slot_of(key)];
    if (edge.child == 0) edge = {key, add_node()};
    node = edge.child;
  }
  tokens_[node] = token;
}

uint32_t Trie::add_node() {
  if (tokens_.size() == kMaxNodes) {
    sdk::fail(sdk::Status::kCannotLoad, "the tokens have more than ", kMaxNodes, " different prefixes");
  }
  tokens_.push_back(sdk::kNoToken);
  return tokens_.size() - 1;
}

void Trie::make_room() {
  if (tokens_.size() * 2 <= edges_.size()) return;
  const size_t size = std::min(edges_.size() * 4, size_t{2} * kMaxNodes);
  for (const Edge& edge : std::exchange(edges_, std::vector<Edge>(size))) {
    if (edge.child != 0) edges_[slot_of(edge.key)] = edge;
  }
}

}  // namespace aprhost::tokenizers

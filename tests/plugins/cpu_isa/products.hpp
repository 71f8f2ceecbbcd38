// What the tests of the instruction sets' products share.
#pragma once

#include "tests/plugins/backends/suite.hpp"
#include "tests/support/support.hpp"

namespace aprhost::test {

inline const core::Registry& emulated_plugins() {
  static const core::Registry plugins(
      {.usual = {build_directory() + "/plugins"}, .added = {build_directory() + "/tests/emulated-cpu"}});
  return plugins;
}

inline Target emulated(Target target) {
  target.plugins = emulated_plugins;
  return target;
}

inline sdk::Graph product_graph(const sdk::Tensor& x, const sdk::Tensor& weight) {
  core::GraphBuilder g;
  g.matmul(g.embed(x), weight);
  return std::move(g).finish();
}

inline Floats multiply(const sdk::Tensor& x, const sdk::Tensor& weight, uint32_t threads = 1) {
  return Runner("cpu", product_graph(x, weight), {.positions = 320, .threads = threads})
      .count_to(x.row_count());
}

}  // namespace aprhost::test

#include "libs/conform/backend/cases.hpp"

namespace aprhost::conform {

Runner Trial::runner(const sdk::Graph& graph, Runner::Options options) {
  options.reproducible |= setup_.reproducible;
  std::set<sdk::Op> before = compiled_ops_;  // A Runner cannot move, so nothing can follow its making.
  for (const sdk::Node& node : graph.nodes) {
    offered_ops_.insert(node.op);
    compiled_ops_.insert(node.op);
  }
  try {
    return {setup_.plugins, setup_.backend, graph, options};
  } catch (const sdk::Error& error) {
    compiled_ops_ = std::move(before);
    if (error.status() != sdk::Status::kCannotLoad) throw;
    throw Refusal{error.what()};
  }
}

Runner Trial::reference(const sdk::Graph& graph, Runner::Options options) const {
  return {setup_.reference_plugins, "reference", graph, options};
}

std::vector<BackendCase> backend_cases() {
  std::vector<BackendCase> all;
  for (const auto cases : {matmul_cases, batch_cases, chain_cases, graph_cases, attention_cases, page_cases,
                           expert_cases, state_cases, family_cases}) {
    for (const BackendCase& one : cases()) all.push_back(one);
  }
  return all;
}

}  // namespace aprhost::conform

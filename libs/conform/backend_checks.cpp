// Backends: the shared cases, compiled both ways, the refusal of what is unknown, and the stated cost.
#include "libs/conform/backend/cases.hpp"
#include "libs/conform/cost_check.hpp"
#include "libs/conform/suite.hpp"

namespace aprhost::conform {
namespace {

// What a backend may do unasked: activations of 8 bits against quantized weights, a cache and shares of f16,
// and both factors of a product in bf16.
constexpr Rounding kExactProducts = {.block_error = 0.5 / 127, .share_error = 0x1p-11};
constexpr Rounding kRoundedProducts = {
    .block_error = 0.5 / 127, .product_error = 0x1p-7, .share_error = 0x1p-11};

const aprh_backend_api& load(const Subject& subject) {
  return core::Registry::load<aprh_backend_api>(subject.plugin, APRH_BACKEND_ID);
}

std::shared_ptr<aprh_backend> open(const Subject& subject) {
  const aprh_backend_api& api = load(subject);
  std::string description;
  aprh_text_sink sink = sdk::sink_into(description);
  aprh_backend* backend = nullptr;
  try {
    core::list_devices(subject.plugin);
    sdk::call(api.open, sdk::to_abi(subject.device), &backend, &sink);
  } catch (const sdk::Error& error) {
    if (error.status() != sdk::Status::kBackendUnavailable) throw;
    throw Skip{error.what()};
  }
  return {backend, api.close};
}

std::string backend_name(const Subject& subject) {
  return sdk::concat(subject.plugin.id, subject.device.empty() ? "" : ":", subject.device);
}

void states_its_cost(const Subject& subject, Result& result) {
  const auto device = open(subject);
  check_cost(subject, backend_name(subject), result);
}

void run_case(const Subject& subject, const BackendCase& one, Result& result) {
  const auto device = open(subject);  // So that it stays open between programs.
  for (const bool reproducible : {false, true}) {
    Trial trial({subject.plugins, subject.installed, backend_name(subject),
                 reproducible && !subject.always_rounds ? kExactProducts : kRoundedProducts, reproducible});
    trial.attempt([&] { one.run(trial); });
    for (const std::string& fault : trial.faults())
      result.expect(fault, reproducible ? "compiled as reproducible" : "compiled as usual");
    for (const std::string& reason : trial.refusals()) result.attempt([&] { throw Refusal{reason}; });
    for (const sdk::Op op : trial.offered_ops()) result.offered_ops.emplace(sdk::op_name(op));
    for (const sdk::Op op : trial.compiled_ops()) result.compiled_ops.emplace(sdk::op_name(op));
  }
}

void refuses_the_unknown(const Subject& subject, Result& result) {
  const aprh_backend_api& api = load(subject);
  const auto device = open(subject);
  constexpr uint32_t kOne = 1;
  const aprh_entry attribute = {sdk::to_abi("from_the_future"), {APRH_VALUE_U32, 0, 1, &kOne}};
  // With nothing changed it must compile, or a backend that refuses every graph would conform.
  for (const std::string_view what : {"", "op", "attribute", "type"}) {
    core::GraphBuilder g;
    g.embed(Random(0).tensor({2, 32}));
    const sdk::AbiGraph graph(std::move(g).finish());
    aprh_node node = *graph.get()->nodes[0];
    aprh_tensor weight = *graph.get()->weights[0];
    if (what == "op") node.op = attribute.key;
    if (what == "type") weight.type = attribute.key;
    if (what == "attribute") {
      node.attributes = &attribute;
      node.attribute_count = 1;
    }
    const aprh_node* nodes = &node;
    const aprh_tensor* weights = &weight;
    const aprh_graph changed = {sizeof changed, 0, &nodes, 1, &weights, 1};
    const aprh_limits limits = {sizeof limits, 1, 1, 1, 1, 1, 1};
    std::string message;
    aprh_error error = sdk::sink_into(message);
    aprh_program* program = nullptr;
    const aprh_status status = api.compile(device.get(), &changed, &limits, &program, &error);
    if (status == APRH_OK) api.destroy(program);
    if (what.empty()) {
      result.expect(status == APRH_OK ? Fault() : message, "it refuses even a lone embed of f32");
      continue;
    }
    result.expect(
        unless(status == APRH_CANNOT_LOAD && !message.empty(), "expected APRH_CANNOT_LOAD and a reason"),
        "a graph with an unknown ", what);
  }
}

}  // namespace

std::vector<Check> backend_checks(const Subject& subject) {
  std::vector<Check> checks = {{"Loads", [&](Result&) { open(subject); }},
                               {"RefusesTheUnknown", [&](Result& r) { refuses_the_unknown(subject, r); }},
                               {"StatesItsCost", [&](Result& r) { states_its_cost(subject, r); }}};
  for (const BackendCase& one : backend_cases())
    checks.push_back({one.name, [&subject, one](Result& r) { run_case(subject, one, r); }});
  return checks;
}

}  // namespace aprhost::conform

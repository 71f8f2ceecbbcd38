#include "tests/plugins/backends/suite.hpp"

#include <cstdlib>

#include "tests/support/support.hpp"

namespace aprhost::test {
namespace {

constexpr double kInt8Error = 0.5 / 127;

const Target kTargets[] = {
    {"cpu", "scalar"},           {"cpu", "avx2", kInt8Error},    {"cpu", "avx512", kInt8Error},
    {"cpu", "amx", kInt8Error},  {"cpu", "avxvnni", kInt8Error}, {"cpu", "armv8", kInt8Error},
    {"cpu", "neon", kInt8Error}, {"cpu", "i8mm", kInt8Error},
};

// Of the running test.
Target current_target;

const core::Registry& plugins() {
  return current_target.plugins != nullptr ? current_target.plugins() : registry();
}

testing::AssertionResult result_of(const conform::Fault& fault) {
  return fault ? testing::AssertionFailure() << *fault : testing::AssertionSuccess();
}

class SharedCase : public EveryBackend {
  void TestBody() override {
    const Target& target = GetParam();
    conform::Trial trial({plugins(),
                          plugins(),
                          target.backend,
                          {target.block_error, target.product_error, target.share_error},
                          target.reproducible});
    const std::string_view test = testing::UnitTest::GetInstance()->current_test_info()->name();
    for (const conform::BackendCase& one : conform::backend_cases()) {
      if (test.substr(0, test.find('/')) == one.name) trial.attempt([&] { one.run(trial); });
    }
    EXPECT_FALSE(trial.offered_ops().empty());
    for (const std::string& fault : trial.faults()) ADD_FAILURE() << fault;
    // The built-in backends have every op.
    for (const std::string& reason : trial.refusals()) ADD_FAILURE() << "refused: " << reason;
  }
};

// What TEST_P(EveryBackend, NAME) expands to, for each case. GoogleTest has no public call for it.
[[maybe_unused]] const bool kRegistered = [] {
  const testing::internal::CodeLocation here(__FILE__, __LINE__);
  for (const conform::BackendCase& one : conform::backend_cases()) {
    testing::UnitTest::GetInstance()
        ->parameterized_test_registry()
        .GetTestSuitePatternHolder<EveryBackend>("EveryBackend", here)
        ->AddTestPattern("EveryBackend", one.name, new testing::internal::TestMetaFactory<SharedCase>, here);
  }
  return true;
}();

}  // namespace

INSTANTIATE_TEST_SUITE_P(Backends, EveryBackend, testing::ValuesIn(kTargets), [](const auto& target) {
  return target.param.backend + (target.param.isa.empty() ? "" : "_") + target.param.isa;
});

void EveryBackend::SetUp() {
  const std::string& isa = GetParam().isa;
  ::setenv("APRHOST_CPU_ISA", isa.c_str(), 1);
  current_target = GetParam();
  if (GetParam().prepare) {
    if (const std::string reason = GetParam().prepare(); !reason.empty()) GTEST_SKIP() << reason;
  }
  core::GraphBuilder g;
  g.embed(Random(0).tensor({1, 1}));
  first_program_ = std::make_unique<core::Program>(plugins(), backend(), std::move(g).finish(),
                                                   aprh_limits{.max_rows = 1, .thread_count = 1});
  if (!first_program_->device_description().starts_with(isa))
    GTEST_SKIP() << "this machine or build lacks " << isa;
}

void EveryBackend::TearDown() { ::unsetenv("APRHOST_CPU_ISA"); }

Runner::Runner(const std::string& backend, const sdk::Graph& graph, Options options)
    : conform::Runner(plugins(), backend, graph,
                      {options.positions, options.sequences, options.threads,
                       options.reproducible || current_target.reproducible}) {}

testing::AssertionResult is_within(const Floats& actual, const Floats& expected,
                                   const std::vector<double>& bounds) {
  return result_of(conform::is_within(actual, expected, bounds));
}

testing::AssertionResult is_within(const Floats& actual, const Floats& expected, double bound) {
  return result_of(conform::is_within(actual, expected, bound));
}

testing::AssertionResult has_same_bits(std::span<const float> actual, std::span<const float> expected) {
  return result_of(conform::has_same_bits(actual, expected));
}

}  // namespace aprhost::test

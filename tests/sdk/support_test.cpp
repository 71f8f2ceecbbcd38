// The SDK's small parts: halves, selection, JSON, text and threads.
#include "tests/support/support.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "aprhost/sdk/backend.hpp"
#include "aprhost/sdk/half.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/text.hpp"
#include "aprhost/sdk/threads.hpp"
#include "sdk/src/cpu_quota.hpp"

namespace aprhost {
namespace {

using test::error_of;
using testing::HasSubstr;

// IEEE 754's definition of a positive binary16, with infinity as 65536.
double half_value(int bits) {
  return bits < 1024 ? std::ldexp(bits, -24) : std::ldexp(1024 + bits % 1024, bits / 1024 - 25);
}

TEST(Half, EveryValueWidensExactlyAndNarrowsToTheNearestEven) {
  for (int bits = 0; bits < 0x7C00; ++bits) {
    ASSERT_EQ(sdk::f16_to_float(bits), half_value(bits));
    ASSERT_EQ(sdk::float_to_f16(-half_value(bits)), bits | 0x8000);
    const float middle = (half_value(bits) + half_value(bits + 1)) / 2;
    ASSERT_EQ(sdk::float_to_f16(middle), bits + bits % 2);
    ASSERT_EQ(sdk::float_to_f16(std::nextafter(middle, 0.0F)), bits);
    ASSERT_EQ(sdk::float_to_f16(std::nextafter(middle, INFINITY)), bits + 1);
  }
  EXPECT_EQ(sdk::f16_to_float(0xFC00), -INFINITY);
  EXPECT_TRUE(std::isnan(sdk::f16_to_float(sdk::float_to_f16(NAN))));
  EXPECT_TRUE(std::isnan(sdk::bf16_to_float(sdk::float_to_bf16(std::bit_cast<float>(0x7F800001)))));
  EXPECT_EQ(sdk::float_to_bf16(1 + 0x1p-8F), 0x3F80);
  EXPECT_EQ(sdk::float_to_bf16(1 + 0x3p-8F), 0x3F82);
}

TEST(SelectTop, EqualsAStableSort) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<float> logits(1 + random() % 300);
    for (float& logit : logits) logit = random() % 50;
    std::vector<int32_t> order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return logits[a] > logits[b]; });
    std::vector<aprh_candidate> top(1 + random() % logits.size() / (1 + round % 20));
    sdk::select_top(logits, top);
    for (size_t i = 0; i < top.size(); ++i) ASSERT_EQ(top[i].token, order[i]) << "round " << round;
  }
}

TEST(SelectTop, ANanWins) {
  for (const size_t place : {0, 1, 70, 199}) {
    std::vector<float> logits(200, 1);
    logits[100] = INFINITY;
    logits[place] = NAN;
    aprh_candidate top[1];
    sdk::select_top(logits, top);
    EXPECT_EQ(top[0].token, place);
  }
}

TEST(Json, KeepsOrderAndTheLastOfRepeatedKeys) {
  EXPECT_EQ(sdk::parse_json("\xEF\xBB\xBF{\"b\": 1,\r\n \"a\": [[], {}, [\"k\", 2.5]], \"b\": null}").dump(),
            R"({"b":null,"a":[[],{},["k",2.5]]})");
}

TEST(Json, RefusesDeepNestingAndNamesTheLine) {
  EXPECT_EQ(error_of([] { sdk::parse_json(std::string(100000, '[')); }),
            "4: JSON is nested deeper than 128 levels");
  EXPECT_THAT(error_of([] { sdk::parse_json("{\n\"a\": 1,\n}"); }), HasSubstr("line 3, column 1"));
}

TEST(Printable, EscapesEveryControlCharacter) {
  EXPECT_EQ(sdk::printable("a\x1b[2J\n\t\x7f\xC2\x9B é\xC2\xA0"), "a\\x1b[2J\\n\\t\\x7f\\x9b é\xC2\xA0");
  EXPECT_EQ(sdk::printable("a\nb\r", "\n"), "a\nb\\r");
}

TEST(Threads, TheTightestQuotaOnThePathCounts) {
  const test::TemporaryFolder root;
  root.write("proc/self/cgroup", "0::/jobs/one\n");
  root.write("sys/fs/cgroup/jobs/one/cpu.max", "max 100000\n");
  EXPECT_EQ(sdk::cpu_quota(root.path()), std::nullopt);
  root.write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  root.write("sys/fs/cgroup/jobs/cpu.max", "400000 100000\n");
  EXPECT_EQ(sdk::cpu_quota(root.path()), 4);
  root.write("sys/fs/cgroup/jobs/one/cpu.max", "50000 100000\n");
  EXPECT_EQ(sdk::cpu_quota(root.path()), 1);
}

TEST(Threads, AVersion1QuotaCounts) {
  const test::TemporaryFolder root;
  root.write("proc/self/cgroup", "5:cpuset:/a\n4:cpu,cpuacct:/b\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "250000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(sdk::cpu_quota(root.path()), 2);
}

TEST(Threads, ParallelForVisitsEachIndexAndPassesOnAnError) {
  std::vector<int> visits(1000);
  sdk::parallel_for(visits.size(), 4, [&](uint64_t index) { ++visits[index]; });
  EXPECT_EQ(visits, std::vector<int>(1000, 1));
  const auto fail_at_7 = [](uint64_t index) {
    if (index == 7) sdk::fail(sdk::Status::kIoError, "at ", index);
  };
  EXPECT_EQ(error_of([&] { sdk::parallel_for(100, 4, fail_at_7); }), "7: at 7");
}

}  // namespace
}  // namespace aprhost

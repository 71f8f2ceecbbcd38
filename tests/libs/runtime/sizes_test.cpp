#include "libs/runtime/sizes.hpp"

#include <gtest/gtest.h>

#include "aprhost/sdk/error.hpp"

namespace aprhost::runtime {
namespace {

TEST(Sizes, AreReadInAnyLetterCaseWithDecimalAndBinaryUnits) {
  EXPECT_EQ(parse_size("4096"), 4096U);
  EXPECT_EQ(parse_size("8GB"), 8'000'000'000U);
  EXPECT_EQ(parse_size("0.1gb"), 100'000'000U);
  EXPECT_EQ(parse_size("1.5 GiB"), 1'610'612'736U);
  EXPECT_EQ(parse_size("512m"), 536'870'912U);
  EXPECT_EQ(parse_size("2Ti"), 2'199'023'255'552U);
}

TEST(Sizes, RefuseWhatIsNoSize) {
  for (const char* text :
       {"", "GB", "0", "-1GB", "1,5GB", "8 apples", "8GBx", "inf", "nan", "1e3", "9999999TB"})
    EXPECT_THROW(parse_size(text), sdk::Error) << text;
}

}  // namespace
}  // namespace aprhost::runtime

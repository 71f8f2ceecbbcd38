// What the cuda backend tells the host about a device, on the emulation.
#include <gtest/gtest.h>

#include <cstdlib>

#include "core/backend.hpp"
#include "tests/support/support.hpp"

namespace aprhost::test {
namespace {

sdk::Device emulated_device(const char* gpu) {
  static const core::Registry plugins({.usual = {build_directory() + "/tests/cuda-emulation"}});
  ::setenv("APRHOST_EMULATED_GPU", gpu, 1);
  return core::list_devices(*plugins.of_kind("backend").at(0)).at(0);
}

TEST(CudaDevices, SayWhetherTheyAreIntegratedOrLackTensorCores) {
  EXPECT_EQ(emulated_device("capability=75").flags, 0);
  EXPECT_EQ(emulated_device("capability=87,integrated=1").flags, APRH_DEVICE_INTEGRATED);
  EXPECT_EQ(emulated_device("capability=75,gtx=1660").flags, APRH_DEVICE_SECOND_CHOICE);
}

TEST(CudaDevices, NameTheirDriver) {
  EXPECT_NE(emulated_device("driver=13000").driver, emulated_device("driver=13010").driver);
}

}  // namespace
}  // namespace aprhost::test

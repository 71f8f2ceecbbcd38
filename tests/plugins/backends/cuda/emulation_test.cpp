// The emulation notices what a device would punish.
#include <cuda_runtime.h>
#include <gmock/gmock.h>

#include <string>

namespace aprhost::emulation {
namespace {

using testing::HasSubstr;

constexpr unsigned kThreads = 64;
constexpr unsigned kAllLanes = 0xFFFFFFFF;

class Emulation : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), cudaSuccess);
    ASSERT_EQ(cudaMalloc(reinterpret_cast<void**>(&device_), sizeof host_), cudaSuccess);
    config_ = {.gridDim = 1, .blockDim = kThreads, .dynamicSmemBytes = sizeof host_, .stream = stream_};
  }
  void TearDown() override {
    EXPECT_EQ(cudaFree(device_), cudaSuccess);
    static_cast<void>(cudaStreamDestroy(stream_));
  }

  cudaError_t launch(void (*kernel)(unsigned*)) { return cudaLaunchKernelEx(&config_, kernel, device_); }
  cudaError_t download(size_t bytes = sizeof host_) {
    return cudaMemcpyAsync(host_, device_, bytes, cudaMemcpyDeviceToHost, stream_);
  }
  std::string outcome_of(void (*kernel)(unsigned*)) {
    EXPECT_EQ(launch(kernel), cudaSuccess);
    EXPECT_EQ(download(), cudaSuccess);
    return cudaGetErrorString(cudaStreamSynchronize(stream_));
  }

  cudaStream_t stream_ = nullptr;
  cudaLaunchConfig_t config_ = {};
  unsigned* device_ = nullptr;
  unsigned host_[kThreads] = {};
};

template <bool kHasBarrier>
void reverse(unsigned* out) {
  auto* shared = reinterpret_cast<unsigned*>(cuda::ptx::shared_memory());
  shared[threadIdx.x] = __shfl_xor_sync(kAllLanes, threadIdx.x, 5);
  if (kHasBarrier) __syncthreads();
  out[threadIdx.x] = shared[kThreads - 1 - threadIdx.x];
}

TEST_F(Emulation, ThreadsMeetInShufflesAndAtBarriers) {
  ASSERT_EQ(outcome_of(reverse<true>), "no error");
  for (unsigned i = 0; i < kThreads; ++i) EXPECT_EQ(host_[i], (kThreads - 1 - i) ^ 5);
}

TEST_F(Emulation, AMissingBarrierReadsNans) {
  ASSERT_EQ(outcome_of(reverse<false>), "no error");
  EXPECT_THAT(host_, testing::Contains(0xFFFFFFFF));
}

TEST_F(Emulation, ABarrierThatAWarpSkipsFailsAndStaysFailed) {
  EXPECT_THAT(outcome_of([](unsigned*) {
                if (threadIdx.x < 32) __syncthreads();
              }),
              HasSubstr("not all warps reach a barrier"));
  EXPECT_EQ(launch(reverse<true>), cudaErrorLaunchFailure);
}

TEST_F(Emulation, AShuffleThatALaneSkipsFails) {
  EXPECT_THAT(outcome_of([](unsigned*) {
                if (threadIdx.x != 7) __shfl_xor_sync(kAllLanes, 0, 1);
              }),
              HasSubstr("the lanes of a warp part ways"));
}

TEST_F(Emulation, AShuffleWithAPartialMaskFails) {
  EXPECT_THAT(outcome_of([](unsigned*) { __shfl_xor_sync(0xFFFF, 0, 1); }),
              HasSubstr("not among the 32 lanes"));
}

TEST_F(Emulation, AnOverlappingKernelMustAwaitItsInputs) {
  cudaLaunchAttribute overlap = {cudaLaunchAttributeProgrammaticStreamSerialization, {1}};
  config_.attrs = &overlap;
  config_.numAttrs = 1;
  EXPECT_EQ(outcome_of([](unsigned*) { cuda::ptx::await_inputs(); }), "no error");
  EXPECT_THAT(outcome_of(reverse<true>), HasSubstr("never awaits its inputs"));
}

TEST_F(Emulation, LaunchesAndCopiesPastTheLimitsAreRefused) {
  const auto kernel = +[](unsigned*) {};
  for (const dim3 grid : {dim3(0), dim3(1, 65536)}) {
    config_.gridDim = grid;
    EXPECT_EQ(launch(kernel), cudaErrorInvalidConfiguration);
  }
  config_.gridDim = 1;
  config_.dynamicSmemBytes = 49 << 10;
  EXPECT_EQ(launch(kernel), cudaErrorInvalidValue);
  ASSERT_EQ(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 49 << 10), cudaSuccess);
  EXPECT_EQ(launch(kernel), cudaSuccess);
  EXPECT_EQ(download(sizeof host_ + 1), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemcpyAsync(host_, device_, 4, cudaMemcpyHostToDevice, stream_), cudaErrorInvalidValue);
}

TEST_F(Emulation, CapturedWorkRunsOnlyWhenItIsReplayedAndAwaited) {
  ASSERT_EQ(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal), cudaSuccess);
  ASSERT_EQ(launch([](unsigned* out) { out[threadIdx.x] += 3; }), cudaSuccess);
  cudaGraph_t graph = nullptr;
  ASSERT_EQ(cudaStreamEndCapture(stream_, &graph), cudaSuccess);
  cudaGraphExec_t executable = nullptr;
  ASSERT_EQ(cudaGraphInstantiate(&executable, graph, 0), cudaSuccess);
  EXPECT_EQ(cudaGraphDestroy(graph), cudaSuccess);
  for (int i = 0; i < 2; ++i) EXPECT_EQ(cudaGraphLaunch(executable, stream_), cudaSuccess);
  EXPECT_EQ(download(), cudaSuccess);
  EXPECT_EQ(host_[0], 0);
  EXPECT_EQ(cudaStreamSynchronize(stream_), cudaSuccess);
  EXPECT_THAT(host_, testing::Each(0xFFFFFFFF + 6));
  EXPECT_EQ(cudaGraphExecDestroy(executable), cudaSuccess);
}

TEST_F(Emulation, AllocatingOrWaitingRuinsACapture) {
  for (const bool allocates : {true, false}) {
    ASSERT_EQ(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal), cudaSuccess);
    void* pointer = nullptr;
    EXPECT_EQ(allocates ? cudaMalloc(&pointer, 4) : cudaStreamSynchronize(stream_),
              cudaErrorStreamCaptureUnsupported);
    EXPECT_EQ(launch(reverse<true>), cudaErrorStreamCaptureInvalidated);
    cudaGraph_t graph = nullptr;
    EXPECT_EQ(cudaStreamEndCapture(stream_, &graph), cudaErrorStreamCaptureInvalidated);
  }
}

}  // namespace
}  // namespace aprhost::emulation

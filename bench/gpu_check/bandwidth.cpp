// gpu_bandwidth MEBIBYTES: prints the bytes per second that copies of that size read and write on device 0.
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

namespace {

void check(cudaError_t result) {
  if (result == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(result));
  std::exit(1);
}

}  // namespace

int main(int argc, char** argv) {
  constexpr int kRounds = 7;
  constexpr int kCopies = 8;
  const size_t bytes = argc == 2 ? std::strtoull(argv[1], nullptr, 10) << 20 : 0;
  if (bytes == 0) return std::fputs("usage: gpu_bandwidth MEBIBYTES\n", stderr), 2;
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  void* buffers[2] = {};
  for (void*& buffer : buffers) check(cudaMalloc(&buffer, bytes));
  // A device may move zeros faster.
  std::vector<uint64_t> noise(bytes / sizeof(uint64_t));
  std::ranges::generate(noise, std::mt19937_64());
  check(cudaMemcpyAsync(buffers[0], noise.data(), bytes, cudaMemcpyHostToDevice, stream));

  std::vector<double> rates;
  for (int round = 0; round < kRounds; ++round) {
    check(cudaStreamSynchronize(stream));
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kCopies; ++i) {
      check(cudaMemcpyAsync(buffers[1 - i % 2], buffers[i % 2], bytes, cudaMemcpyDeviceToDevice, stream));
    }
    check(cudaStreamSynchronize(stream));
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    rates.push_back(2.0 * kCopies * bytes / taken.count());
  }
  std::ranges::sort(rates);
  std::printf("%.0f\n", rates[kRounds / 2]);
  for (void* buffer : buffers) check(cudaFree(buffer));
  check(cudaStreamDestroy(stream));
}

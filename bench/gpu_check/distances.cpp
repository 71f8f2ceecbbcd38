// gpu_distances WIDTH EXPECTED ACTUAL: for each row of float32 that both files have, prints the length of the
// difference as a share of the expected row's length.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <vector>

int main(int argc, char** argv) {
  const size_t width = argc == 4 ? std::strtoull(argv[1], nullptr, 10) : 0;
  if (width == 0) return std::fputs("usage: gpu_distances WIDTH EXPECTED ACTUAL\n", stderr), 2;
  std::ifstream expected_file(argv[2], std::ios::binary);
  std::ifstream actual_file(argv[3], std::ios::binary);
  std::vector<float> expected(width);
  std::vector<float> actual(width);
  while (expected_file.read(reinterpret_cast<char*>(expected.data()), width * sizeof(float)) &&
         actual_file.read(reinterpret_cast<char*>(actual.data()), width * sizeof(float))) {
    double difference = 0;
    double length = 0;
    for (size_t i = 0; i < width; ++i) {
      difference += std::pow(double{actual[i]} - expected[i], 2);
      length += std::pow(double{expected[i]}, 2);
    }
    std::printf("%.3g ", std::sqrt(difference / length));
  }
  std::puts("");
}

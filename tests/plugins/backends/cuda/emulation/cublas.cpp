// Stands in for cuBLASLt. The emulated plugin is linked so that its dlopen and dlsym arrive here. It takes
// only what the library's fast kernels take, and refuses the rest.
#include <algorithm>
#include <map>
#include <numeric>
#include <string_view>
#include <vector>

#include "plugins/backends/cuda/products/cublas_abi.hpp"
#include "tests/plugins/backends/cuda/emulation/library.hpp"

namespace aprhost::cuda::lt {

struct Handle {};
struct Operation {
  bool is_transposed = false;
};
struct MatrixLayout {
  int type;
  uint64_t rows;
  uint64_t columns;
  int64_t stride;
};
struct Preference {
  uint64_t workspace_bytes = 0;
};

namespace {

constexpr Status kNotInitialized = 1;
constexpr Status kInvalidValue = 7;
constexpr Status kExecutionFailed = 13;
// Fewer than the backend asks for.
constexpr int kAlgorithms = 2;

template <class Object>
Status release(Object* object) {
  delete object;
  return 0;
}

template <class Object>
Status create(Object** object) {
  *object = new Object;
  return 0;
}

bool lies_on_device(const void* pointer, const MatrixLayout& layout) {
  const size_t item_bytes = layout.type == kF16 ? 2 : 4;
  return reinterpret_cast<uintptr_t>(pointer) % 256 == 0 && layout.stride * item_bytes % 16 == 0 &&
         emulation::is_device_memory(pointer,
                                     ((layout.columns - 1) * layout.stride + layout.rows) * item_bytes);
}

std::vector<float> widened(const void* halves, const MatrixLayout& layout) {
  std::vector<float> values(layout.columns * layout.rows);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = sdk::f16_to_float(
        static_cast<const uint16_t*>(halves)[i / layout.rows * layout.stride + i % layout.rows]);
  }
  return values;
}

}  // namespace

size_t GetVersion() { return emulation::setting("cublas", 130000); }

const char* GetStatusString(Status status) {
  return status == kNotInitialized ? "not initialized"
         : status == kInvalidValue ? "invalid value"
                                   : "execution failed";
}

Status Create(Handle** handle) {
  return emulation::setting("cublas_starts", 1) != 0 ? create(handle) : kNotInitialized;
}

Status MatmulDescCreate(Operation** operation, int compute_type, int scale_type) {
  return compute_type == kComputeF32 && scale_type == kF32 ? create(operation) : kInvalidValue;
}

Status MatmulDescSetAttribute(Operation* operation, int attribute, const void* value, size_t bytes) {
  if (attribute != kTransposeAAttribute || bytes != sizeof(int32_t)) return kInvalidValue;
  operation->is_transposed = *static_cast<const int32_t*>(value) == kTransposed;
  return 0;
}

Status MatrixLayoutCreate(MatrixLayout** layout, int type, uint64_t rows, uint64_t columns, int64_t stride) {
  if (rows == 0 || columns == 0 || std::cmp_less(stride, rows)) return kInvalidValue;
  *layout = new MatrixLayout{type, rows, columns, stride};
  return 0;
}

Status MatmulPreferenceSetAttribute(Preference* preference, int attribute, const void* value, size_t bytes) {
  if (attribute != kWorkspaceBytesAttribute || bytes != sizeof(uint64_t)) return kInvalidValue;
  preference->workspace_bytes = *static_cast<const uint64_t*>(value);
  return 0;
}

Status MatmulAlgoGetHeuristic(Handle*, Operation* operation, MatrixLayout* a, MatrixLayout* b,
                              MatrixLayout* c, MatrixLayout* d, Preference* preference, int wanted,
                              Suggestion* suggestions, int* found) {
  if (!operation->is_transposed || a->type != kF16 || b->type != kF16 || d->type != kF32 || c != d ||
      a->rows != b->rows || d->rows != a->columns || d->columns != b->columns || wanted <= 0) {
    return kInvalidValue;
  }
  *found = std::min(wanted, kAlgorithms);
  for (int i = 0; i < *found; ++i) suggestions[i] = {{{i + 1U, preference->workspace_bytes}}};
  return 0;
}

// The second algorithm is the fastest.
Status Matmul(Handle*, Operation*, const void* alpha, const void* a, MatrixLayout* a_layout, const void* b,
              MatrixLayout* b_layout, const void* beta, const void*, MatrixLayout*, void* d,
              MatrixLayout* d_layout, const Algorithm* algorithm, void* workspace, size_t workspace_bytes,
              cudaStream_t stream) {
  if (!lies_on_device(a, *a_layout) || !lies_on_device(b, *b_layout) || !lies_on_device(d, *d_layout) ||
      algorithm->data[0] == 0 || algorithm->data[1] > workspace_bytes ||
      !emulation::is_device_memory(workspace, workspace_bytes) || *static_cast<const float*>(alpha) != 1 ||
      *static_cast<const float*>(beta) != 0) {
    return kInvalidValue;
  }
  const auto work = [a, b, d, left = *a_layout, right = *b_layout, stride = d_layout->stride] {
    const std::vector<float> weights = widened(a, left);
    const std::vector<float> rows = widened(b, right);
    for (size_t row = 0; row < right.columns; ++row) {
      for (size_t column = 0; column < left.columns; ++column) {
        float sums[8] = {};
        for (size_t k = 0; k < left.rows; k += 8) {
          for (size_t i = 0; i < 8; ++i)
            sums[i] += weights[column * left.rows + k + i] * rows[row * left.rows + k + i];
        }
        static_cast<float*>(d)[row * stride + column] = std::accumulate(sums, sums + 8, 0.0F);
      }
    }
  };
  const int64_t microseconds = emulation::setting("cublas_us", 1000) / (algorithm->data[0] == 2 ? 2 : 1);
  return emulation::submit_library_work(stream, work, microseconds) == cudaSuccess ? 0 : kExecutionFailed;
}

}  // namespace aprhost::cuda::lt

extern "C" void* __wrap_dlopen(const char* name, int) {  // NOLINT(bugprone-reserved-identifier)
  static int library;
  const bool exists = aprhost::cuda::lt::GetVersion() != 0 && std::string_view(name) == "libcublasLt.so.13";
  return exists ? &library : nullptr;
}

extern "C" void* __wrap_dlsym(void*, const char* name) {  // NOLINT(bugprone-reserved-identifier)
  using namespace aprhost::cuda::lt;
  const auto address = [](auto* function) { return reinterpret_cast<void*>(function); };
  const std::map<std::string_view, void*> functions = {
      {"cublasLtGetVersion", address(GetVersion)},
      {"cublasLtGetStatusString", address(GetStatusString)},
      {"cublasLtCreate", address(Create)},
      {"cublasLtDestroy", address(release<Handle>)},
      {"cublasLtMatmulDescCreate", address(MatmulDescCreate)},
      {"cublasLtMatmulDescSetAttribute", address(MatmulDescSetAttribute)},
      {"cublasLtMatmulDescDestroy", address(release<Operation>)},
      {"cublasLtMatrixLayoutCreate", address(MatrixLayoutCreate)},
      {"cublasLtMatrixLayoutDestroy", address(release<MatrixLayout>)},
      {"cublasLtMatmulPreferenceCreate", address(create<Preference>)},
      {"cublasLtMatmulPreferenceSetAttribute", address(MatmulPreferenceSetAttribute)},
      {"cublasLtMatmulPreferenceDestroy", address(release<Preference>)},
      {"cublasLtMatmulAlgoGetHeuristic", address(MatmulAlgoGetHeuristic)},
      {"cublasLtMatmul", address(Matmul)}};
  const auto found = functions.find(name);
  return found != functions.end() ? found->second : nullptr;
}

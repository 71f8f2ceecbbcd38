#include "plugins/backends/cuda/cublas.hpp"

#include <dlfcn.h>

#include <algorithm>

#include "aprhost/sdk/error.hpp"

namespace aprhost::cuda {
namespace {

// The driver is known to serve the version that the backend was built for. The library is never closed.
void* open_cublas() {
  const std::string name = sdk::concat("libcublasLt.so.", CUDART_VERSION / 1000);
  for (const char* folder : {"", "/usr/local/cuda/lib64/"}) {
    if (void* library = ::dlopen((folder + name).c_str(), RTLD_LAZY | RTLD_LOCAL)) return library;
  }
  sdk::fail(sdk::Status::kBackendUnavailable, name, " is not installed");
}

struct CublasFunctions {
  void* find(const char* name) const {
    void* function = ::dlsym(library, name);
    if (function == nullptr) sdk::fail(sdk::Status::kBackendUnavailable, "cuBLASLt has no ", name);
    return function;
  }

  void* library = open_cublas();
#define APRHOST_FUNCTION(name) \
  decltype(&lt::name) name = reinterpret_cast<decltype(&lt::name)>(find("cublasLt" #name))
  APRHOST_FUNCTION(GetVersion);
  APRHOST_FUNCTION(GetStatusString);
  APRHOST_FUNCTION(Create);
  APRHOST_FUNCTION(Destroy);
  APRHOST_FUNCTION(MatmulDescCreate);
  APRHOST_FUNCTION(MatmulDescSetAttribute);
  APRHOST_FUNCTION(MatmulDescDestroy);
  APRHOST_FUNCTION(MatrixLayoutCreate);
  APRHOST_FUNCTION(MatrixLayoutDestroy);
  APRHOST_FUNCTION(MatmulPreferenceCreate);
  APRHOST_FUNCTION(MatmulPreferenceSetAttribute);
  APRHOST_FUNCTION(MatmulPreferenceDestroy);
  APRHOST_FUNCTION(MatmulAlgoGetHeuristic);
  APRHOST_FUNCTION(Matmul);
#undef APRHOST_FUNCTION
};

const CublasFunctions& cublas() {
  static const CublasFunctions functions;
  return functions;
}

void check_cublas(lt::Status status, const char* doing) {
  if (status == 0) return;
  sdk::fail(sdk::Status::kInferenceFailed, "cuBLASLt failed to ", doing, ": ",
            cublas().GetStatusString(status), " (APRHOST_CUBLAS=0 runs without it)");
}

template <class Object, class... Parameters, class... Arguments>
auto make_in_cublas(lt::Status (*create)(Object**, Parameters...), lt::Status (*destroy)(Object*),
                    Arguments... arguments) {
  Object* object = nullptr;
  check_cublas(create(&object, arguments...), "make an object");
  return std::unique_ptr<Object, lt::Status (*)(Object*)>(object, destroy);
}

}  // namespace

Cublas::Cublas(std::span<std::byte> workspace)
    : workspace_(workspace),
      handle_(make_in_cublas(cublas().Create, cublas().Destroy)),
      operation_(
          make_in_cublas(cublas().MatmulDescCreate, cublas().MatmulDescDestroy, lt::kComputeF32, lt::kF32)),
      preference_(make_in_cublas(cublas().MatmulPreferenceCreate, cublas().MatmulPreferenceDestroy)) {
  check_cublas(cublas().MatmulDescSetAttribute(operation_.get(), lt::kTransposeAAttribute, &lt::kTransposed,
                                               sizeof lt::kTransposed),
               "describe a product");
  const uint64_t bytes = workspace.size();
  check_cublas(cublas().MatmulPreferenceSetAttribute(preference_.get(), lt::kWorkspaceBytesAttribute, &bytes,
                                                     sizeof bytes),
               "take its workspace");
}

size_t Cublas::version() const { return cublas().GetVersion(); }

// Each of the library's ways to split a sum adds the parts in a fixed order, here in float32.
void Cublas::multiply(Queue& queue, const Gemm& gemm, uint32_t rank) const {
  const auto layout = [](int type, uint32_t length, uint32_t count, uint32_t stride) {
    return make_in_cublas(cublas().MatrixLayoutCreate, cublas().MatrixLayoutDestroy, type, length, count,
                          stride);
  };
  const auto weights = layout(lt::kF16, gemm.depth, gemm.column_count, gemm.depth);
  const auto rows = layout(lt::kF16, gemm.depth, gemm.row_count, gemm.depth);
  const auto sums = layout(lt::kF32, gemm.column_count, gemm.row_count, gemm.sum_stride);
  lt::Suggestion suggestions[kRanks] = {};
  int found = 0;
  check_cublas(cublas().MatmulAlgoGetHeuristic(handle_.get(), operation_.get(), weights.get(), rows.get(),
                                               sums.get(), sums.get(), preference_.get(),
                                               static_cast<int>(rank + 1), suggestions, &found),
               "find an algorithm");
  const float one = 1;
  const float zero = 0;
  check_cublas(cublas().Matmul(handle_.get(), operation_.get(), &one, gemm.weights, weights.get(), gemm.rows,
                               rows.get(), &zero, gemm.sums, sums.get(), gemm.sums, sums.get(),
                               &suggestions[std::max(found, 1) - 1].algorithm, workspace_.data(),
                               workspace_.size(), queue.stream),
               "multiply");
  // Its last work need not be a kernel.
  queue.follows_kernel = false;
}

}  // namespace aprhost::cuda

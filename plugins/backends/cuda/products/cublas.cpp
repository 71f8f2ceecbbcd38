#include "plugins/backends/cuda/products/cublas.hpp"

#include <dlfcn.h>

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
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is declared.
#define APRHOST_FUNCTION(name) \
  decltype(&lt::name) name = reinterpret_cast<decltype(&lt::name)>(find("cublasLt" #name))
  // NOLINTEND(bugprone-macro-parentheses)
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
  return lt::Held<Object>(object, destroy);
}

struct GemmLayouts {
  static auto make(int type, uint32_t length, uint32_t count, uint32_t stride) {
    return make_in_cublas(cublas().MatrixLayoutCreate, cublas().MatrixLayoutDestroy, type, length, count,
                          stride);
  }

  explicit GemmLayouts(const Gemm& gemm)
      : weights(make(lt::kF16, gemm.depth, gemm.column_count, gemm.depth)),
        rows(make(lt::kF16, gemm.depth, gemm.row_count, gemm.depth)),
        sums(make(lt::kF32, gemm.column_count, gemm.row_count, gemm.sum_stride)) {}

  const lt::Held<lt::MatrixLayout> weights;
  const lt::Held<lt::MatrixLayout> rows;
  const lt::Held<lt::MatrixLayout> sums;
};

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
  // The first question is slow, whatever it is.
  algorithms_for({.column_count = 4096, .row_count = 1024, .depth = 4096, .sum_stride = 4096});
}

size_t Cublas::version() const { return cublas().GetVersion(); }

// Each of the library's ways to split a sum adds the parts in a fixed order, here in float32.
const Cublas::Algorithms& Cublas::algorithms_for(const Gemm& gemm) {
  constexpr size_t kMostSizes = 1024;
  const std::array sizes = {gemm.column_count, gemm.row_count, gemm.depth, gemm.sum_stride};
  if (const auto known = algorithms_.find(sizes); known != algorithms_.end()) return known->second;
  const GemmLayouts layouts(gemm);
  lt::Suggestion suggestions[kRanks] = {};
  int found = 0;
  check_cublas(cublas().MatmulAlgoGetHeuristic(handle_.get(), operation_.get(), layouts.weights.get(),
                                               layouts.rows.get(), layouts.sums.get(), layouts.sums.get(),
                                               preference_.get(), kRanks, suggestions, &found),
               "find an algorithm");
  if (algorithms_.size() == kMostSizes) algorithms_.clear();
  Algorithms& algorithms = algorithms_[sizes];
  for (int rank = 0; rank < int{kRanks}; ++rank)
    algorithms[rank] = suggestions[rank < found ? rank : 0].algorithm;
  return algorithms;
}

void Cublas::multiply(Queue& queue, const Gemm& gemm, uint32_t rank) {
  const GemmLayouts layouts(gemm);
  const float one = 1;
  const float zero = 0;
  check_cublas(
      cublas().Matmul(handle_.get(), operation_.get(), &one, gemm.weights, layouts.weights.get(), gemm.rows,
                      layouts.rows.get(), &zero, gemm.sums, layouts.sums.get(), gemm.sums, layouts.sums.get(),
                      &algorithms_for(gemm)[rank], workspace_.data(), workspace_.size(), queue.stream),
      "multiply");
  // Its last work need not be a kernel.
  queue.follows_kernel = false;
}

}  // namespace aprhost::cuda

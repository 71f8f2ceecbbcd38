// The part of cuBLASLt's C interface that the backend calls. It is declared here, so that the backend builds
// with a toolkit that lacks the library. The numbers and layouts are those of its versions 12 and 13.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace aprhost::cuda::lt {

using Status = int;  // Zero is success.

constexpr int kF32 = 0;                      // CUDA_R_32F
constexpr int kF16 = 2;                      // CUDA_R_16F
constexpr int kComputeF32 = 68;              // CUBLAS_COMPUTE_32F
constexpr int kTransposeAAttribute = 3;      // CUBLASLT_MATMUL_DESC_TRANSA, an int32_t
constexpr int32_t kTransposed = 1;           // CUBLAS_OP_T
constexpr int kWorkspaceBytesAttribute = 1;  // CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, a uint64_t

template <class Object>
using Held = std::unique_ptr<Object, Status (*)(Object*)>;

struct Handle;
struct Operation;
struct MatrixLayout;
struct Preference;

struct Algorithm {
  uint64_t data[8];
};

struct Suggestion {
  Algorithm algorithm;
  size_t workspace_bytes;
  Status state;
  float waves;
  int reserved[4];
};

// Each is exported with "cublasLt" before its name.
size_t GetVersion();
const char* GetStatusString(Status status);
Status Create(Handle** handle);
Status Destroy(Handle* handle);
Status MatmulDescCreate(Operation** operation, int compute_type, int scale_type);
Status MatmulDescSetAttribute(Operation* operation, int attribute, const void* value, size_t bytes);
Status MatmulDescDestroy(Operation* operation);
// Column-major.
Status MatrixLayoutCreate(MatrixLayout** layout, int type, uint64_t rows, uint64_t columns, int64_t stride);
Status MatrixLayoutDestroy(MatrixLayout* layout);
Status MatmulPreferenceCreate(Preference** preference);
Status MatmulPreferenceSetAttribute(Preference* preference, int attribute, const void* value, size_t bytes);
Status MatmulPreferenceDestroy(Preference* preference);
Status MatmulAlgoGetHeuristic(Handle* handle, Operation* operation, MatrixLayout* a, MatrixLayout* b,
                              MatrixLayout* c, MatrixLayout* d, Preference* preference, int wanted,
                              Suggestion* suggestions, int* found);
// d = alpha a b + beta c
Status Matmul(Handle* handle, Operation* operation, const void* alpha, const void* a, MatrixLayout* a_layout,
              const void* b, MatrixLayout* b_layout, const void* beta, const void* c, MatrixLayout* c_layout,
              void* d, MatrixLayout* d_layout, const Algorithm* algorithm, void* workspace,
              size_t workspace_bytes, cudaStream_t stream);

}  // namespace aprhost::cuda::lt

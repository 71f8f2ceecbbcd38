# The plugin and the tests' emulation are built from the same files.
set(cuda_host_sources cache_format.cpp cuda.cpp experts.cpp pack.cpp pipeline.cpp program.cpp runtime.cpp weights.cpp)
set(cuda_kernel_sources attention.cu float_attention.cu generation.cu prompt.cu recurrence.cu routes.cu
                        row_attention.cu rows.cu span_attention.cu top.cu)
list(TRANSFORM cuda_host_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
list(TRANSFORM cuda_kernel_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/kernels/)

# Programs for docs/performance.md. compare.py runs memory_bandwidth.

find_package(benchmark REQUIRED)

add_executable(kernel_benchmarks kernels.cpp)
target_link_libraries(kernel_benchmarks PRIVATE aprhost_cpu_kernels benchmark::benchmark)

add_executable(memory_bandwidth bandwidth.cpp)
target_link_libraries(memory_bandwidth PRIVATE aprhost_cpu_kernels)

set_target_properties(kernel_benchmarks memory_bandwidth PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

# For docs/structured-output.md.
add_executable(masking_benchmark masking.cpp)
target_link_libraries(masking_benchmark PRIVATE aprhost_chat aprhost_tokenizer)
target_compile_definitions(masking_benchmark PRIVATE APRHOST_PLUGIN_DIRECTORY="${PROJECT_BINARY_DIR}/plugins")
target_compile_options(masking_benchmark PRIVATE -O0) # Its time is spent in the libraries.
set_target_properties(masking_benchmark PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

add_subdirectory(scaling)

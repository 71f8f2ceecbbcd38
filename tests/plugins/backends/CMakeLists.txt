# The suite that every backend passes. A new one joins it in suite.cpp.
aprhost_add_test(backend_tests SOURCES attention_test.cpp graph_test.cpp matmul_test.cpp page_test.cpp
                                       suite.cpp)
add_subdirectory(cuda)
add_subdirectory(vulkan)

set(cpu ${PROJECT_SOURCE_DIR}/plugins/backends/cpu)
aprhost_add_test(cpu_backend_tests SOURCES cpu_test.cpp ${cpu}/thread_pool.cpp LIBRARIES aprhost_cpu_kernels)

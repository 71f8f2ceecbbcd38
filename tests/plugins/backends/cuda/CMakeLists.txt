# The cuda backend's own sources against an emulation of the runtime. This plugin lies outside the program's
# plugin folder, so only --add-plugins reaches it.
aprhost_add_library(aprhost_cuda_emulation
  emulation/fiber.cpp
  emulation/grid.cpp
  emulation/instructions.cpp
  emulation/runtime.cpp
  emulation/warpgroup.cpp)
target_include_directories(aprhost_cuda_emulation PUBLIC emulation)
target_compile_options(aprhost_cuda_emulation PUBLIC -fno-strict-aliasing -Wno-unknown-pragmas)

include(${PROJECT_SOURCE_DIR}/plugins/backends/cuda/sources.cmake)
set_source_files_properties(${cuda_kernel_sources} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -O2)
# These touch only their own arrays, and take most of the time, so they are fast in every build.
set_source_files_properties(emulation/cublas.cpp emulation/grid.cpp emulation/instructions.cpp emulation/warpgroup.cpp
  PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
# A shadow stack would refuse the switch.
set_source_files_properties(emulation/fiber.cpp
  PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=undefined;-fcf-protection=none")

aprhost_add_plugin(aprhost_emulated_cuda ID cuda KIND backend PRIORITY 30
  DESCRIPTION "The cuda backend on an emulated GPU, for tests"
  OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/cuda-emulation
  SOURCES ${cuda_host_sources} ${cuda_kernel_sources} emulation/cublas.cpp)
target_link_libraries(aprhost_emulated_cuda PRIVATE aprhost_backends_shared aprhost_cuda_emulation)
target_link_options(aprhost_emulated_cuda PRIVATE LINKER:--wrap=dlopen,--wrap=dlsym)

target_sources(backend_tests PRIVATE cards_test.cpp devices_test.cpp precision_test.cpp targets.cpp)
add_dependencies(backend_tests aprhost_emulated_cuda)
aprhost_add_test(cuda_emulation_tests SOURCES emulation_test.cpp LIBRARIES aprhost_cuda_emulation)

# The CPU and reference backends and their suite, as a project that needs no library built for Arm64.
cmake_minimum_required(VERSION 3.25)
project(aprhost_arm VERSION 0.0.0 LANGUAGES CXX)
cmake_path(SET PROJECT_SOURCE_DIR NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../../..)
set(root ${PROJECT_SOURCE_DIR})
set(APRHOST_GOOGLETEST /usr/src/googletest/googletest CACHE PATH "GoogleTest's sources")

# It is the quickest to build, and the kernels are optimised all the same.
set(CMAKE_BUILD_TYPE Debug)
include(${root}/cmake/Settings.cmake)
include(${root}/cmake/Targets.cmake)
include(${root}/sdk/cmake/AprhostPlugin.cmake)
find_package(Threads REQUIRED)

# Only the part of the SDK that backends use.
set(sources backend decode error free_memory graph interpreter interpreter_cost log mapped_file mapping_guard
            metadata precision team tensor tensor_type text threads)
list(TRANSFORM sources REPLACE .+ ${root}/sdk/src/\\0.cpp)
add_library(aprhost_sdk STATIC ${sources})
add_library(aprhost::sdk ALIAS aprhost_sdk)
target_include_directories(aprhost_sdk PUBLIC ${root}/sdk/include)
target_link_libraries(aprhost_sdk PUBLIC Threads::Threads)
set_source_files_properties(${root}/sdk/src/decode.cpp ${root}/sdk/src/interpreter.cpp PROPERTIES COMPILE_OPTIONS -O2)
foreach(folder shared cpu reference)
  add_subdirectory(${root}/plugins/backends/${folder} ${folder})
endforeach()

file(GLOB cases CONFIGURE_DEPENDS ${root}/libs/conform/backend/*.cpp)
add_executable(backend_tests
  machine.cpp registry.cpp ../choice_test.cpp ../same_bits_test.cpp ../../cpu_memory/mapped_test.cpp
  ${cases} ${root}/libs/conform/findings.cpp ${root}/libs/seeded/random.cpp ${root}/tests/plugins/backends/suite.cpp
  ${root}/core/backend.cpp ${root}/core/graph_builder.cpp ${root}/core/memory_cost.cpp ${root}/core/open_backend.cpp
  ${root}/core/topology/affinity.cpp ${root}/core/topology/team_layout.cpp
  ${root}/core/team.cpp ${root}/core/thread_pool.cpp ${root}/tests/support/support.cpp
  ${APRHOST_GOOGLETEST}/src/gtest-all.cc ${APRHOST_GOOGLETEST}/src/gtest_main.cc)
target_include_directories(backend_tests SYSTEM PRIVATE ${APRHOST_GOOGLETEST} ${APRHOST_GOOGLETEST}/include)
target_compile_definitions(backend_tests PRIVATE APRHOST_UNDER_QEMU APRHOST_BUILD_DIRECTORY="${PROJECT_BINARY_DIR}")
target_link_libraries(backend_tests PRIVATE aprhost_cpu_kernels ${CMAKE_DL_LIBS})

# C++ tests, in folders that mirror the tree. The Python tests beside them drive the built program.

find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

get_property(plugins GLOBAL PROPERTY APRHOST_PLUGIN_TARGETS)
add_custom_target(aprhost_plugins DEPENDS ${plugins})

aprhost_add_library(aprhost_test_support support/support.cpp)
target_link_libraries(aprhost_test_support PUBLIC aprhost_core GTest::gmock GTest::gtest rapidcheck)
target_compile_definitions(aprhost_test_support PRIVATE APRHOST_BUILD_DIRECTORY="${PROJECT_BINARY_DIR}")
# Tests spend their time in the product, and the optimiser is slow on assertion macros.
target_compile_options(aprhost_test_support PUBLIC -O0)

include(GoogleTest)

# All that the `thread` preset builds.
add_custom_target(aprhost_thread_tests)

# aprhost_add_test(<name> SOURCES <file>... [LIBRARIES <target>...] [FILTER <gtest filter>]
#                  [THREADS] [PLUGINS <target>...])
# THREADS gives the label `threads`, which also runs under ThreadSanitizer. PLUGINS names those that the test
# loads, so that the others need not be built for it.
function(aprhost_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "THREADS" "FILTER" "SOURCES;LIBRARIES;PLUGINS")
  if(NOT arg_PLUGINS AND NOT "PLUGINS" IN_LIST arg_KEYWORDS_MISSING_VALUES)
    set(arg_PLUGINS aprhost_plugins)
  endif()
  if(arg_THREADS)
    add_dependencies(aprhost_thread_tests ${name})
    set(properties PROPERTIES LABELS threads)
  endif()
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} aprhost_test_support GTest::gtest_main)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_dependencies(${name} aprhost_test_support ${arg_PLUGINS})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       TEST_FILTER "${arg_FILTER}" ${properties})
endfunction()

if(APRHOST_ONLY_GPU_CHECK)
  add_subdirectory(plugins/backends)
else()
  aprhost_add_subdirectories(. libs plugins)
endif()

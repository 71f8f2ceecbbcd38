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

# aprhost_add_test(<name> SOURCES <file>... [LIBRARIES <target>...] [FILTER <gtest filter>])
function(aprhost_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "FILTER" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} aprhost_test_support GTest::gtest_main)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_dependencies(${name} aprhost_plugins)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       TEST_FILTER "${arg_FILTER}")
endfunction()

aprhost_add_subdirectories(. libs plugins)

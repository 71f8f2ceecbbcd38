if(NOT TARGET aprhost_vulkan)
  return()
endif()

target_sources(backend_tests PRIVATE targets.cpp)
target_compile_definitions(backend_tests PRIVATE APRHOST_VULKAN_TESTS="${CMAKE_CURRENT_SOURCE_DIR}")

find_library(APRHOST_VULKAN_LOADER vulkan REQUIRED)
add_library(aprhost_mock_vulkan MODULE mock_loader.cpp)
target_include_directories(aprhost_mock_vulkan SYSTEM PRIVATE ${APRHOST_VULKAN_HEADERS})
target_compile_definitions(aprhost_mock_vulkan PRIVATE APRHOST_VULKAN_LOADER="${APRHOST_VULKAN_LOADER}")
target_link_libraries(aprhost_mock_vulkan PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(aprhost_mock_vulkan PROPERTIES
  OUTPUT_NAME vulkan SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/mock-vulkan)

# A backend that misstates its cost, for `conform` to find. It stays out of the usual plugin folder.
aprhost_add_plugin(test_misstating ID misstating KIND backend SOURCES misstating_backend.cpp
  OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/misstating)

# A sanitizer's own memory would be measured too.
if(NOT APRHOST_SANITIZE)
  aprhost_add_test(cost_test SOURCES cost_test.cpp LIBRARIES aprhost_backend_cases)
  add_dependencies(cost_test aprhost_emulated_cuda proxy_backend)
endif()

# Backends with faults to order, outside the usual plugin folder. One outranks all others, and one replaces `cpu`.
aprhost_add_plugin(test_erring ID erring KIND backend PRIORITY 50 SOURCES erring_backend.cpp
  OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/erring)
aprhost_add_plugin(test_erring_cpu ID cpu KIND backend PRIORITY 10 SOURCES erring_backend.cpp
  OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/erring-cpu)

# It stands alone, so that its tests under ThreadSanitizer have little to build.
aprhost_add_library(aprhost_http
  http/connection.cpp
  http/gate.cpp
  http/http.cpp
  http/outbox.cpp
  http/refusal.cpp
  http/work_queue.cpp)
target_link_libraries(aprhost_http PUBLIC Threads::Threads PRIVATE aprhost::sdk_json Boost::headers)
if(APRHOST_SANITIZE_THREADS)
  # GCC warns that the sanitizer ignores Asio's fences. That could only add a report, never hide one.
  target_compile_options(aprhost_http PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
endif()

file(READ page/page.html page)
file(CONFIGURE OUTPUT page.inc CONTENT "R\"page(@page@)page\"\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/page.html)

aprhost_add_library(aprhost_server
  heap_trimmer.cpp
  http/access.cpp
  json_writer.cpp
  metrics.cpp
  openai/documents.cpp
  openai/errors.cpp
  openai/generation.cpp
  openai/task.cpp
  service.cpp
  unblocked_log.cpp)
target_include_directories(aprhost_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(aprhost_server PUBLIC aprhost_http aprhost_openai PRIVATE OpenSSL::Crypto)

# They see only the public headers and the shared library, as a user's program does.
function(aprhost_add_library_user name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE aprhost::aprhost Threads::Threads ${ARGN})
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()

aprhost_add_library_user(use_library use_library.cpp)
aprhost_add_library_user(chat_with_library chat_with_library.cpp nlohmann_json::nlohmann_json)
aprhost_add_library_user(call_library call_library.c)
aprhost_add_library_user(example_tools ${PROJECT_SOURCE_DIR}/sdk/examples/embed/tools.cpp)
aprhost_add_library_user(example_events ${PROJECT_SOURCE_DIR}/sdk/examples/embed-c/events.c)

# Tokenizer plugins in plain C for the checker's tests. They stay out of the usual plugin folder.
foreach(variant words twin future)
  aprhost_add_plugin(test_${variant} ID ${variant} KIND tokenizer ALGORITHMS wordlevel
    SOURCES word_plugin.c OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/tokenizers/${variant})
endforeach()
target_compile_definitions(test_future PRIVATE BUILT_FOR_ABI=2)
aprhost_add_test(replaced_file_test SOURCES replaced_file_test.cpp LIBRARIES aprhost_convert)

add_executable(change_under_library change_under_library.cpp)
target_link_libraries(change_under_library PRIVATE aprhost::aprhost)
set_target_properties(change_under_library PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

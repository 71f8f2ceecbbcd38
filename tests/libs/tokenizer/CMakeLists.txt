aprhost_add_test(tokenizer_test SOURCES tokenizer_test.cpp LIBRARIES aprhost_tokenizer)

add_executable(export_tokenizer export_tokenizer.cpp)
target_link_libraries(export_tokenizer PRIVATE aprhost_tokenizer aprhost::sdk_json aprhost_test_support)
set_target_properties(export_tokenizer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

aprhost_add_plugin(test_editing ID editing KIND stage SOURCES editing_stage.cpp
  OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/editing)

# The Python tests here and in ../chat judge what this program writes and reads.
add_executable(simulate_replies simulate_replies.cpp)
target_link_libraries(simulate_replies PRIVATE aprhost_chat aprhost_openai aprhost_tokenizer aprhost_test_support)
set_target_properties(simulate_replies PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

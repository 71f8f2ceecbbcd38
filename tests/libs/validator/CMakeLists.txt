# The Python tests here compare this program's verdicts with those of jsonschema.
add_executable(validate_replies validate_replies.cpp)
target_link_libraries(validate_replies PRIVATE aprhost_grammar aprhost::sdk_json)
set_target_properties(validate_replies PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

aprhost_add_test(convert_tests SOURCES writer_test.cpp LIBRARIES aprhost_convert)

set(stages ${PROJECT_BINARY_DIR}/tests/stages)
aprhost_add_plugin(edit_stage ID edit KIND stage SOURCES edit_stage.cpp OUTPUT_DIRECTORY ${stages})
aprhost_add_plugin(lora_stage ID lora KIND stage SOURCES ${PROJECT_SOURCE_DIR}/sdk/examples/lora/lora.cpp
                   OUTPUT_DIRECTORY ${stages})
target_link_libraries(lora_stage PRIVATE aprhost::sdk_json)
target_compile_options(lora_stage PRIVATE -O0)

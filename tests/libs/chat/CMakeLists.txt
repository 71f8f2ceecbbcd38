# The Python tests here compare what this program renders with what transformers renders.
add_executable(render_templates render_templates.cpp)
target_link_libraries(render_templates PRIVATE aprhost_chat)
target_compile_options(render_templates PRIVATE -O0)
set_target_properties(render_templates PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

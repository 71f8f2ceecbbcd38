# The program behind bench/shapes.py.
add_executable(seeded_model cut.cpp description.cpp main.cpp vocabulary.cpp weights.cpp
                            ${PROJECT_SOURCE_DIR}/plugins/stages/quantize/mixes.cpp)
target_link_libraries(seeded_model PRIVATE aprhost_model aprhost::sdk_json)
aprhost_optimise_lightly(seeded_model)
set_target_properties(seeded_model PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
add_dependencies(gpu_check seeded_model)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
aprhost_add_library(aprhost_probe ${sources})
target_link_libraries(aprhost_probe PUBLIC aprhost_core PRIVATE aprhost_seeded nlohmann_json::nlohmann_json)
target_compile_definitions(aprhost_probe PRIVATE APRHOST_VERSION="${PROJECT_VERSION}")
# The optimiser is slow on the JSON library.
set_source_files_properties(encoding.cpp PROPERTIES COMPILE_OPTIONS -O1)

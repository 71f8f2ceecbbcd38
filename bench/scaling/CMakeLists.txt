# The simulation of many threads, for docs/performance.md. Its tests link the library.
aprhost_add_library(aprhost_scaling profile.cpp timed_pool.cpp virtual_team.cpp)
aprhost_optimise_lightly(aprhost_scaling)

add_executable(scaling_benchmark main.cpp)
target_link_libraries(scaling_benchmark PRIVATE
  aprhost_scaling aprhost_engine aprhost_model Boost::filesystem Boost::program_options ${CMAKE_DL_LIBS})
target_compile_definitions(scaling_benchmark PRIVATE APRHOST_PLUGIN_DIRECTORY="${PROJECT_BINARY_DIR}/plugins")
target_compile_options(scaling_benchmark PRIVATE -O0) # Its time is spent in the libraries.
set_target_properties(scaling_benchmark PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

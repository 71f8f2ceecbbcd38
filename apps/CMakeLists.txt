file(GLOB commands CONFIGURE_DEPENDS commands/*.cpp)
add_executable(aprhost
  command.cpp
  command_line.cpp
  help.cpp
  io.cpp
  main.cpp
  ${commands})
target_link_libraries(aprhost PRIVATE
  aprhost::sdk_json
  aprhost_core
  Boost::program_options
  PkgConfig::utf8proc)
target_compile_definitions(aprhost PRIVATE APRHOST_VERSION="${PROJECT_VERSION}")
set_target_properties(aprhost PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

file(GLOB sources CONFIGURE_DEPENDS *.cpp batch/*.cpp commands/*.cpp options/*.cpp terminal/*.cpp)
add_executable(aprhost ${sources})
# Each folder of libs/ makes one library, aprhost_<folder>.
file(GLOB libraries CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/libs/*/CMakeLists.txt)
list(TRANSFORM libraries REPLACE ".*/([^/]+)/CMakeLists.txt$" "aprhost_\\1")
list(REMOVE_ITEM libraries aprhost_api)  # It is the shared library, for other programs.
target_link_libraries(aprhost PRIVATE
  aprhost::sdk_json
  aprhost_core
  aprhost_server
  ${libraries}
  Boost::program_options
  PkgConfig::libedit
  PkgConfig::utf8proc)
target_compile_definitions(aprhost PRIVATE APRHOST_VERSION="${PROJECT_VERSION}")
set_target_properties(aprhost PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
aprhost_optimise_lightly(aprhost)

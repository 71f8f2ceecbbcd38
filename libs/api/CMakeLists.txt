# libaprhost, for other programs. It exports only what its headers declare.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(aprhost_shared SHARED ${sources})
add_library(aprhost::aprhost ALIAS aprhost_shared)
target_compile_definitions(aprhost_shared PRIVATE APRHOST_VERSION="${PROJECT_VERSION}")
target_link_libraries(aprhost_shared PRIVATE aprhost_convert aprhost_openai aprhost_runtime)
aprhost_optimise_lightly(aprhost_shared)
target_include_directories(aprhost_shared PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/sdk/include>
  $<INSTALL_INTERFACE:include>)
target_compile_features(aprhost_shared INTERFACE cxx_std_20)
# Never unloaded, since plugins call back into it.
target_link_options(aprhost_shared PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/library.map LINKER:-z,nodelete)
set_target_properties(aprhost_shared PROPERTIES
  OUTPUT_NAME aprhost
  EXPORT_NAME aprhost
  SOVERSION 1
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/library.map
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

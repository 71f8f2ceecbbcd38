aprhost_add_test(sdk_test SOURCES graph_test.cpp support_test.cpp LIBRARIES aprhost::sdk_json)

# The ABI is C: this compiles its headers as C11.
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/sdk/include/aprhost/abi/*.h)
list(TRANSFORM headers REPLACE "(.+)" "#include \"\\1\"\n")
list(JOIN headers "" source)
file(CONFIGURE OUTPUT abi.c CONTENT "${source}")
add_library(abi_as_c OBJECT ${CMAKE_CURRENT_BINARY_DIR}/abi.c)
target_link_libraries(abi_as_c PRIVATE aprhost::sdk)
target_compile_options(abi_as_c PRIVATE -std=c11 -Wpedantic)

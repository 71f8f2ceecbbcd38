aprhost_add_test(sdk_test SOURCES graph_test.cpp support_test.cpp LIBRARIES aprhost::sdk_json)

# The ABI is C: this compiles its headers as C11.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/sdk/include/aprhost/abi/*.h)
list(TRANSFORM headers REPLACE "(.+)" "#include \"\\1\"\n")
list(JOIN headers "" source)
file(CONFIGURE OUTPUT abi.c CONTENT "${source}")
add_library(abi_as_c OBJECT ${CMAKE_CURRENT_BINARY_DIR}/abi.c)
target_link_libraries(abi_as_c PRIVATE aprhost::sdk)
target_compile_options(abi_as_c PRIVATE -std=c11 -Wpedantic)
target_sources(abi_as_c PRIVATE abi_layout.c)

# Plugins that see only abi1/, the headers as version 1 had them. Never change those.
foreach(kind format tokenizer backend stage)
  aprhost_add_plugin(proxy_${kind} ID proxy KIND ${kind} SOURCES proxy_plugin.c
    ALGORITHMS byte-bpe STEPS pre_tokenizer.ByteLevel decoder.ByteLevel
    OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/proxies/${kind})
  set_target_properties(proxy_${kind} PROPERTIES LINK_LIBRARIES "${CMAKE_DL_LIBS}")
  target_include_directories(proxy_${kind} PRIVATE abi1)
endforeach()

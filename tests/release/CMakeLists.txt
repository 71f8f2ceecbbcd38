# Users' code as it was built for version 1: from v1/ and the frozen C headers, which never change.

set(frozen_headers v1/include ../sdk/abi1)

add_executable(v1_embed_as_built v1/embed.cpp)
target_include_directories(v1_embed_as_built PRIVATE ${frozen_headers})
target_link_libraries(v1_embed_as_built PRIVATE $<LINK_ONLY:aprhost::aprhost>)

add_executable(v1_embed_rebuilt v1/embed.cpp)
target_link_libraries(v1_embed_rebuilt PRIVATE aprhost::aprhost)

set_target_properties(v1_embed_as_built v1_embed_rebuilt PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

foreach(variant as_built rebuilt)
  aprhost_add_plugin(v1_wordlevel_${variant} ID wordlevel KIND tokenizer VERSION 1.0.0
    ALGORITHMS wordlevel STEPS pre_tokenizer.WhitespaceSplit SOURCES v1/wordlevel.c
    OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/v1-wordlevel/${variant})
endforeach()
set_target_properties(v1_wordlevel_as_built PROPERTIES LINK_LIBRARIES "")
target_include_directories(v1_wordlevel_as_built PRIVATE ${frozen_headers})

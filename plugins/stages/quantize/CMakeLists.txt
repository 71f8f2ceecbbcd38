set(kernels encode.cpp search_baseline.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND kernels search_avx2.cpp)
  set_property(SOURCE search_avx2.cpp APPEND PROPERTY COMPILE_OPTIONS -mavx2)
endif()
set_property(SOURCE ${kernels} APPEND PROPERTY COMPILE_OPTIONS -O3)

aprhost_add_plugin(aprhost_quantize ID quantize KIND stage
  DESCRIPTION "Quantizes matrices to GGUF's block types and the usual mixes, such as q4_k_m"
  SOURCES mixes.cpp quantize.cpp ${kernels})
target_link_libraries(aprhost_quantize PRIVATE aprhost_stages_shared)

aprhost_add_test(threads_test THREADS
  SOURCES placement_test.cpp threads_test.cpp
  LIBRARIES aprhost_seeded ${CMAKE_DL_LIBS}
  PLUGINS aprhost_gguf aprhost_safetensors aprhost_apr aprhost_byte_bpe aprhost_sentencepiece_bpe aprhost_unigram
          aprhost_wordpiece aprhost_cast aprhost_quantize aprhost_cpu aprhost_reference)

# The sanitizers' runtimes cannot go on in the child of a process that has threads.
if(APRHOST_SANITIZE OR APRHOST_SANITIZE_THREADS)
  set(left_out FILTER -*Fork*)
endif()
aprhost_add_test(pool_test THREADS PLUGINS SOURCES pool_test.cpp team_test.cpp ${left_out})
aprhost_add_test(topology_test THREADS PLUGINS SOURCES pinning_test.cpp topology_test.cpp LIBRARIES PkgConfig::hwloc)

aprhost_add_test(threads_test THREADS
  SOURCES threads_test.cpp LIBRARIES aprhost_cpu_kernels
  PLUGINS aprhost_gguf aprhost_safetensors aprhost_apr aprhost_byte_bpe aprhost_sentencepiece_bpe aprhost_unigram
          aprhost_wordpiece aprhost_cast aprhost_quantize aprhost_cpu aprhost_reference)

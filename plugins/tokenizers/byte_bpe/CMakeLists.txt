include(../pipeline/steps.cmake)
aprhost_add_plugin(aprhost_byte_bpe ID byte-bpe KIND tokenizer
  DESCRIPTION "Byte-level BPE: GPT-2, Qwen, Llama 3, SmolLM and others"
  ALGORITHMS byte-bpe
  STEPS ${pipeline_steps} pre_tokenizer.ByteLevel decoder.ByteLevel
  SOURCES byte_bpe.cpp)
target_link_libraries(aprhost_byte_bpe PRIVATE aprhost_tokenizer_pipeline)

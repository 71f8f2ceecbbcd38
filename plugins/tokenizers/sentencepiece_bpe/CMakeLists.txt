include(../pipeline/steps.cmake)
aprhost_add_plugin(aprhost_sentencepiece_bpe ID sentencepiece-bpe KIND tokenizer
  DESCRIPTION "BPE over characters with byte fallback: Llama 2, Mistral, Phi-3, Gemma"
  ALGORITHMS sentencepiece-bpe
  STEPS ${pipeline_steps}
  SOURCES sentencepiece_bpe.cpp)
target_link_libraries(aprhost_sentencepiece_bpe PRIVATE aprhost_tokenizer_pipeline)

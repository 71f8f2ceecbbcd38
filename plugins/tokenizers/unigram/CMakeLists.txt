include(../pipeline/steps.cmake)
aprhost_add_plugin(aprhost_unigram ID unigram KIND tokenizer
  DESCRIPTION "The most probable segmentation: T5, XLM-R"
  ALGORITHMS unigram
  STEPS ${pipeline_steps}
  SOURCES unigram.cpp)
target_link_libraries(aprhost_unigram PRIVATE aprhost_tokenizer_pipeline)

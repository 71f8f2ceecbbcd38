include(../pipeline/steps.cmake)
aprhost_add_plugin(aprhost_wordpiece ID wordpiece KIND tokenizer
  DESCRIPTION "The longest pieces from the left: BERT"
  ALGORITHMS wordpiece
  STEPS ${pipeline_steps}
  SOURCES wordpiece.cpp)
target_link_libraries(aprhost_wordpiece PRIVATE aprhost_tokenizer_pipeline)

aprhost_add_plugin(aprhost_gguf ID gguf KIND format
  DESCRIPTION "GGUF versions 2 and 3, whole or split"
  SOURCES gguf.cpp read.cpp write.cpp)
target_link_libraries(aprhost_gguf PRIVATE aprhost_formats_shared)

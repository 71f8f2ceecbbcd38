aprhost_add_library(aprhost_model
  architecture.cpp
  decoder.cpp
  dialect.cpp
  facts.cpp
  gguf_settings.cpp
  huggingface_settings.cpp
  network.cpp
  quantized.cpp
  settings.cpp
  views.cpp)
target_link_libraries(aprhost_model PUBLIC aprhost_core PRIVATE aprhost::sdk_json)

aprhost_add_library(aprhost_tokenizer
  building.cpp
  copies.cpp
  corrections.cpp
  definition.cpp
  entries.cpp
  folder_source.cpp
  folder_writer.cpp
  gguf_source.cpp
  gguf_writer.cpp
  known.cpp
  layouts.cpp
  length_gauge.cpp
  line_sources.cpp
  loss.cpp
  markers.cpp
  probes.cpp
  reading.cpp
  sample_chat.cpp
  sentencepiece_source.cpp
  steps_json.cpp
  tekken_source.cpp
  templates.cpp
  token_bytes.cpp
  tokenizer_json.cpp
  vocabulary.cpp)
target_link_libraries(aprhost_tokenizer PUBLIC aprhost_core
                                        PRIVATE aprhost_jinja aprhost::sdk_json OpenSSL::Crypto PkgConfig::xxHash)

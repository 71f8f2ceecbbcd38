aprhost_add_library(aprhost_tokenizer_pipeline
  added_tokens.cpp
  charsmap.cpp
  decoder.cpp
  fallback.cpp
  merger.cpp
  normalizer.cpp
  pattern.cpp
  pattern_syntax.cpp
  pipeline.cpp
  pre_tokenizer.cpp
  trie.cpp
  unicode.cpp)
target_link_libraries(aprhost_tokenizer_pipeline PRIVATE PkgConfig::PCRE2 PkgConfig::utf8proc)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
aprhost_add_library(aprhost_grammar ${sources})
target_link_libraries(aprhost_grammar PUBLIC aprhost_tokenizer PRIVATE aprhost::sdk_json PkgConfig::PCRE2 PkgConfig::utf8proc)

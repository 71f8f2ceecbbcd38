# The template language stands alone, since reading a tokenizer needs it too.
file(GLOB jinja_sources CONFIGURE_DEPENDS jinja/*.cpp)
aprhost_add_library(aprhost_jinja ${jinja_sources})
target_link_libraries(aprhost_jinja PUBLIC aprhost_core PRIVATE PkgConfig::utf8proc)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
aprhost_add_library(aprhost_chat ${sources})
target_link_libraries(aprhost_chat PUBLIC aprhost_core aprhost_grammar aprhost_jinja aprhost::sdk_json)

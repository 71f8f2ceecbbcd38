file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
aprhost_add_library(aprhost_chat ${sources})
target_link_libraries(aprhost_chat PUBLIC aprhost_core aprhost_grammar aprhost_jinja aprhost::sdk_json)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
aprhost_add_library(aprhost_jinja ${sources})
target_link_libraries(aprhost_jinja PUBLIC aprhost_core PRIVATE PkgConfig::utf8proc)

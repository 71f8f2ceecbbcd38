aprhost_add_plugin(aprhost_apr ID apr KIND format
  DESCRIPTION "The APR v2 container"
  SOURCES apr.cpp exact.cpp header.cpp keys.cpp read.cpp types.cpp upstream.cpp write.cpp)
target_link_libraries(aprhost_apr PRIVATE aprhost_formats_shared aprhost::sdk_entries aprhost::sdk_json ZLIB::ZLIB)

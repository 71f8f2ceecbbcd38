aprhost_add_test(http_test SOURCES server/http_test.cpp LIBRARIES aprhost_http THREADS PLUGINS)

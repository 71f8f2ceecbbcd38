aprhost_add_test(scheduler_test SOURCES server/scheduler_test.cpp LIBRARIES aprhost_scheduler
                 THREADS PLUGINS aprhost_reference)
aprhost_add_test(http_test SOURCES server/http_test.cpp LIBRARIES aprhost_http THREADS PLUGINS)

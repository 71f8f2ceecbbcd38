aprhost_add_test(scheduler_test SOURCES scheduler_test.cpp LIBRARIES aprhost_scheduler
                 THREADS PLUGINS aprhost_reference)
aprhost_add_test(runtime_test SOURCES sizes_test.cpp LIBRARIES aprhost_runtime)

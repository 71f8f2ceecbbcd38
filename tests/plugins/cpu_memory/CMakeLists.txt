aprhost_add_test(cpu_memory_test PLUGINS SOURCES memory_test.cpp)

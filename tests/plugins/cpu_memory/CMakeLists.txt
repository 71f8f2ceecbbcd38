aprhost_add_test(cpu_memory_test PLUGINS SOURCES memory_test.cpp)
aprhost_add_test(cpu_mapped_test SOURCES mapped_test.cpp LIBRARIES aprhost_backend_cases aprhost_cpu_kernels)
aprhost_add_test(cpu_reading_test SOURCES reading_test.cpp LIBRARIES aprhost_cpu_kernels)
target_link_options(cpu_reading_test PRIVATE LINKER:--wrap=madvise,--wrap=getrusage)

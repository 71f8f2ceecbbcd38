aprhost_add_test(engine_test SOURCES engine_test.cpp sampling_test.cpp LIBRARIES aprhost_engine)

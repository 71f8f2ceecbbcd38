aprhost_add_test(engine_test SOURCES draft_test.cpp engine_test.cpp long_rope_test.cpp sampling_test.cpp
                 LIBRARIES aprhost_engine)

aprhost_add_test(engine_test SOURCES budget_test.cpp draft_test.cpp engine_test.cpp fairness_test.cpp long_rope_test.cpp
                         preemption_test.cpp sampling_test.cpp weight_room_test.cpp
                 LIBRARIES aprhost_engine)
aprhost_add_test(parallel_sampling_test THREADS SOURCES parallel_sampling_test.cpp LIBRARIES aprhost_engine
                 PLUGINS aprhost_cpu)

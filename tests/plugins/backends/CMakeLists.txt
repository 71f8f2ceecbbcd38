# The suite that every backend passes. A new one joins it in suite.cpp.
# Most of these cases' time on lavapipe is compiling shaders, and one setup of it is enough for them.
set(left_out .Logits ExtremeCodes SameBits KeepsANan ReadsEveryWeight Observed Capped)
list(TRANSFORM left_out REPLACE ".+" "*\\0*/vulkan_subgroup4*")
# With matrices only the products and the attention of prompts differ.
set(plain HoweverItIsChunked .SingleRows .ReadPage .Writ .FewerPages .States .Top .Embed .Rope .Logits .ANan SameBits)
list(TRANSFORM plain REPLACE ".+" "*\\0*/vulkan_matrices")
# These take the longest on the emulation, and its smaller devices are enough for them.
set(repeated RandomGraphs .Logits MatmulGivesARow)
list(TRANSFORM repeated REPLACE ".+" "*\\0*/cuda_emulated_132")
# The activations of these do not fit that setup's buffers, which are 512 times smaller than any device's.
set(large WideOrHuge .Top AmongShallowOnes)
list(TRANSFORM large REPLACE ".+" "*\\0*/vulkan_subgroup4*")
list(APPEND left_out ${plain} ${repeated} ${large})
list(JOIN left_out ":" left_out)
aprhost_add_test(backend_tests SOURCES suite.cpp LIBRARIES aprhost_backend_cases FILTER -${left_out})
set_target_properties(backend_tests PROPERTIES UNITY_BUILD OFF) # Each backend adds a file of the same form.
add_subdirectory(cuda)
add_subdirectory(vulkan)

aprhost_add_test(cpu_backend_tests SOURCES cpu_test.cpp LIBRARIES aprhost_cpu_kernels)
aprhost_add_test(cpu_thread_count_tests SOURCES cpu_threads_test.cpp LIBRARIES aprhost_backend_cases PLUGINS aprhost_cpu)

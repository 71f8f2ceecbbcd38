# The kernels, their selection and memory are a library, so that tests and benchmarks can call them too.
aprhost_add_library(aprhost_cpu_kernels isa.cpp memory.cpp processor.cpp unpack.cpp weights/mapped_weights.cpp
                    weights/pack.cpp weights/residency.cpp)
set_target_properties(aprhost_cpu_kernels PROPERTIES UNITY_BUILD OFF) # The tests replace single objects.
set_source_files_properties(unpack.cpp operations/attention.cpp operations/experts.cpp operations/heads.cpp
                            operations/recurrence.cpp operations/row_operations.cpp PROPERTIES COMPILE_OPTIONS -O3)

# One instruction set: its folder's files, with its flags. Kernels are optimised in every build type, except
# that unrolled vector tiles with both sanitizers' checks would take the optimiser minutes a file.
function(aprhost_add_cpu_isa folder)
  set(level -O2)
  if((APRHOST_SANITIZE OR APRHOST_SANITIZE_THREADS) AND NOT folder STREQUAL scalar)
    set(level -O0)
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  target_sources(aprhost_cpu_kernels PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "${level};-fno-math-errno;${ARGN}")
endfunction()

aprhost_add_cpu_isa(scalar)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  aprhost_add_cpu_isa(avx2 -mavx2 -mfma -mf16c)
  aprhost_add_cpu_isa(avxvnni -mavx2 -mfma -mf16c -mavxvnni)
  set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mfma -mf16c)
  aprhost_add_cpu_isa(avx512 ${avx512})
  aprhost_add_cpu_isa(avx512bf16 ${avx512} -mavx512bf16)
  aprhost_add_cpu_isa(zen ${avx512})
  aprhost_add_cpu_isa(amx ${avx512} -mamx-tile -mamx-bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # GCC's first scheduling pass moves loads up until the sums spill.
  set(in_order $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
  aprhost_add_cpu_isa(armv8 -march=armv8-a ${in_order})
  aprhost_add_cpu_isa(neon -march=armv8.2-a+dotprod ${in_order})
  aprhost_add_cpu_isa(i8mm -march=armv8.2-a+dotprod+i8mm ${in_order})
endif()

aprhost_add_plugin(aprhost_cpu ID cpu KIND backend PRIORITY 10
  DESCRIPTION "Threads and vector kernels, chosen for the processor at run time"
  SOURCES cpu.cpp program.cpp operations/attention.cpp operations/attention_blocks.cpp operations/experts.cpp
          operations/heads.cpp operations/multiply.cpp operations/prepared_rows.cpp operations/recurrence.cpp
          operations/row_operations.cpp weights/mapped_product.cpp weights/placement.cpp weights/weights.cpp)
target_link_libraries(aprhost_cpu PRIVATE aprhost_backends_shared aprhost_cpu_kernels)

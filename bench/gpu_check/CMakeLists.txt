# The programs of the GPU check. The target gpu_check is all that scripts/pack-gpu-check packs.
add_custom_target(gpu_check)
add_dependencies(gpu_check aprhost backend_tests)

function(aprhost_add_check_program name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_dependencies(gpu_check ${name})
endfunction()

aprhost_add_check_program(gpu_logits logits.cpp aprhost_model)
aprhost_add_check_program(gpu_distances distances.cpp)
aprhost_add_check_program(emulated_gpu_bandwidth bandwidth.cpp aprhost_cuda_emulation)
if(TARGET aprhost_cuda)
  find_package(CUDAToolkit QUIET)
  aprhost_add_check_program(gpu_bandwidth bandwidth.cpp CUDA::cudart_static)
endif()

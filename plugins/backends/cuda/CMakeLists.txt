option(APRHOST_CUDA "Build the cuda backend if the CUDA Toolkit is found" ON)
set(APRHOST_CUDA_ARCHITECTURES "" CACHE STRING
    "Compute capabilities to make machine code for, such as 86. By default, all that the toolkit knows.")

if(NOT APRHOST_CUDA OR APRHOST_SANITIZE)
  message(STATUS "The cuda backend is left out: APRHOST_CUDA is off, or APRHOST_SANITIZE is on")
  return()
endif()
find_package(CUDAToolkit 12 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "The cuda backend is left out: no CUDA Toolkit 12 or later was found (set CUDAToolkit_ROOT)")
  return()
endif()
message(STATUS "The cuda backend is built with CUDA ${CUDAToolkit_VERSION}")

# nvcc is called directly, because the tree's compile options are for the host compiler alone.
set(flags -std=c++20 -O2 --expt-relaxed-constexpr --fmad=false -ccbin ${CMAKE_CXX_COMPILER}
          -Xcompiler=-fPIC,-fvisibility=hidden -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/sdk/include
          -Xptxas=--warn-on-spills)
if(APRHOST_WERROR)
  list(APPEND flags -Werror=all-warnings -Xptxas=--warning-as-error)
endif()
set(architectures ${APRHOST_CUDA_ARCHITECTURES})
if(NOT architectures)
  set(architectures 75 80 90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND architectures 100 120)
  endif()
endif()
foreach(architecture IN LISTS architectures)
  # The kernels use nothing newer than Hopper has. So later devices share its PTX, which is compiled once.
  set(ptx ${architecture})
  if(architecture GREATER 90)
    set(ptx 90)
  endif()
  if(architecture STREQUAL 90)
    # Its fastest matrix instructions are only in its own variant, which no later device runs.
    list(APPEND flags -gencode=arch=compute_90a,code=sm_90a)
  else()
    list(APPEND flags -gencode=arch=compute_${ptx},code=sm_${architecture})
  endif()
endforeach()
list(APPEND flags -gencode=arch=compute_${ptx},code=compute_${ptx})

include(sources.cmake)
foreach(source IN LISTS cuda_kernel_sources)
  cmake_path(GET source FILENAME name)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d VERBATIM
    COMMENT "Building CUDA object ${name}.o"
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${CUDAToolkit_NVCC_EXECUTABLE} ${flags} -MD -MF ${object}.d -c ${source} -o ${object})
  list(APPEND objects ${object})
endforeach()

aprhost_add_plugin(aprhost_cuda ID cuda KIND backend PRIORITY 30
  DESCRIPTION "NVIDIA GPUs from Turing on"
  SOURCES ${cuda_host_sources} ${objects})
# The static runtime opens the driver only when it is called, so the plugin loads without one.
target_link_libraries(aprhost_cuda PRIVATE aprhost_backends_shared CUDA::cudart_static ${CMAKE_DL_LIBS})

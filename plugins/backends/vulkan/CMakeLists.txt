option(APRHOST_VULKAN "Build the vulkan backend if its headers and glslc are found" ON)
if(NOT APRHOST_VULKAN)
  message(STATUS "The vulkan backend is left out: APRHOST_VULKAN is off")
  return()
endif()

# The loader is opened at run time, so building needs only the headers and the shader compiler.
find_path(APRHOST_VULKAN_HEADERS vulkan/vulkan_core.h HINTS ENV VULKAN_SDK PATH_SUFFIXES include)
find_program(APRHOST_GLSLC glslc HINTS ENV VULKAN_SDK PATH_SUFFIXES bin)
if(NOT APRHOST_VULKAN_HEADERS OR NOT APRHOST_GLSLC)
  message(STATUS "The vulkan backend is left out: it needs the Vulkan headers (${APRHOST_VULKAN_HEADERS}) "
                 "and glslc (${APRHOST_GLSLC})")
  return()
endif()

# Each shader becomes a list of numbers, which pipelines.cpp includes. Optimising is left to the driver, which
# knows the specialisation constants: glslc would unroll the branches for every weight type.
file(GLOB shaders CONFIGURE_DEPENDS shaders/*.comp)
file(GLOB shader_includes CONFIGURE_DEPENDS shaders/*.glsl)
file(STRINGS ${APRHOST_VULKAN_HEADERS}/vulkan/vulkan_core.h has_matrices REGEX "define VK_KHR_cooperative_matrix ")
execute_process(COMMAND ${APRHOST_GLSLC} --target-env=vulkan1.2 ${CMAKE_CURRENT_SOURCE_DIR}/shaders/multiply_halves.comp -o -
  OUTPUT_QUIET ERROR_VARIABLE complaint)
if(NOT has_matrices OR complaint MATCHES "extension not supported")
  message(STATUS "The vulkan backend is built without cooperative matrices: the headers or glslc are too old")
  set(has_matrices OFF)
  list(FILTER shaders EXCLUDE REGEX "_halves.comp$")
endif()
foreach(shader IN LISTS shaders)
  cmake_path(GET shader STEM name)
  add_custom_command(OUTPUT ${name}.spv.inc DEPENDS ${shader} ${shader_includes} VERBATIM
    COMMAND ${APRHOST_GLSLC} --target-env=vulkan1.2 -Werror -mfmt=num ${shader} -o ${name}.spv.inc)
  list(APPEND compiled_shaders ${name}.spv.inc)
endforeach()

aprhost_add_plugin(aprhost_vulkan ID vulkan KIND backend PRIORITY 20
  DESCRIPTION "Compute shaders on a GPU with Vulkan 1.2"
  SOURCES adapter.cpp api.cpp attention.cpp attention_kernels.cpp
          batch.cpp cache.cpp commands.cpp device.cpp dot_experts.cpp
          dot_kernel.cpp dot_products.cpp experts.cpp forms.cpp
          matrices.cpp memory.cpp multiply.cpp pipeline_cache.cpp pipelines.cpp product_kernels.cpp program.cpp
          profile.cpp recurrence.cpp results.cpp row_operations.cpp transfer.cpp vulkan.cpp weights.cpp ${compiled_shaders})
target_include_directories(aprhost_vulkan SYSTEM PRIVATE ${APRHOST_VULKAN_HEADERS} ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(aprhost_vulkan PRIVATE aprhost_backends_shared ${CMAKE_DL_LIBS})
if(has_matrices)
  target_compile_definitions(aprhost_vulkan PRIVATE APRHOST_VULKAN_MATRICES)
endif()
set_source_files_properties(forms.cpp PROPERTIES COMPILE_OPTIONS -O3)

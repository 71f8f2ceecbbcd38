# Adds each folder with a CMakeLists.txt directly below the given ones, so a new plugin is only new files.
function(aprhost_add_subdirectories)
  foreach(parent IN LISTS ARGN)
    file(GLOB lists CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${parent}/*/CMakeLists.txt)
    foreach(list IN LISTS lists)
      cmake_path(GET list PARENT_PATH folder)
      # build/plugins is for the plugins themselves.
      cmake_path(RELATIVE_PATH folder OUTPUT_VARIABLE binary_folder)
      if(CMAKE_CURRENT_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
        string(REGEX REPLACE "^plugins/" "plugin-objects/" binary_folder ${binary_folder})
      endif()
      add_subdirectory(${folder} ${binary_folder})
    endforeach()
  endforeach()
endfunction()

# A static library whose headers are included by their path from the top of the tree.
function(aprhost_add_library name)
  add_library(${name} STATIC ${ARGN})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC aprhost::sdk)
endfunction()

# For code that spends its time in other libraries, where the full optimiser would only lengthen the build.
function(aprhost_optimise_lightly target)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endfunction()

# What `cmake --install` and CPack put where. No file names the prefix, so an installation can be moved.
# The layout is fixed because core/plugin_folders.cpp finds the plugins by it.

include(CMakePackageConfigHelpers)

install(TARGETS aprhost RUNTIME DESTINATION bin COMPONENT runtime)
install(TARGETS aprhost_shared EXPORT aprhost LIBRARY DESTINATION lib COMPONENT runtime NAMELINK_COMPONENT dev)

# The tests have not yet added theirs.
get_property(plugins GLOBAL PROPERTY APRHOST_PLUGIN_TARGETS)
foreach(plugin IN LISTS plugins)
  if(plugin MATCHES "^aprhost_(cuda|vulkan)$")
    aprhost_install_plugin(${plugin} COMPONENT ${CMAKE_MATCH_1})
  else()
    aprhost_install_plugin(${plugin} COMPONENT runtime)
  endif()
endforeach()

if(NOT CMAKE_CROSSCOMPILING)
  add_custom_command(OUTPUT aprhost.1 aprhost.bash DEPENDS aprhost
    COMMAND aprhost manual > aprhost.1
    COMMAND aprhost completion > aprhost.bash)
  add_custom_target(aprhost_manual ALL DEPENDS aprhost.1 aprhost.bash)
  install(FILES ${PROJECT_BINARY_DIR}/aprhost.1 DESTINATION share/man/man1 COMPONENT runtime)
  install(FILES ${PROJECT_BINARY_DIR}/aprhost.bash DESTINATION share/bash-completion/completions RENAME aprhost
          COMPONENT runtime)
endif()
install(FILES README.md CHANGELOG.md DESTINATION share/doc/aprhost COMPONENT runtime)
install(FILES LICENSE DESTINATION share/doc/aprhost RENAME copyright COMPONENT runtime)
install(DIRECTORY docs DESTINATION share/doc/aprhost COMPONENT runtime)

foreach(name abi sdk sdk_json sdk_entries)
  set_target_properties(aprhost_${name} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS aprhost_${name} EXPORT aprhost ARCHIVE DESTINATION lib COMPONENT dev INCLUDES DESTINATION include)
endforeach()
install(DIRECTORY sdk/include/aprhost libs/api/include/aprhost DESTINATION include COMPONENT dev)
install(DIRECTORY sdk/examples DESTINATION share/aprhost COMPONENT dev PATTERN build EXCLUDE)
install(EXPORT aprhost NAMESPACE aprhost:: DESTINATION lib/cmake/aprhost FILE aprhostTargets.cmake COMPONENT dev)
write_basic_package_version_file(aprhostConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(DIRECTORY sdk/cmake/ DESTINATION lib/cmake/aprhost COMPONENT dev)
install(FILES ${PROJECT_BINARY_DIR}/aprhostConfigVersion.cmake DESTINATION lib/cmake/aprhost COMPONENT dev)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The aprhost authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Runtime for language models")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_FILE_NAME aprhost-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

# dpkg-shlibdeps adds what is linked. These lines add what is opened at run time.
set(same_release "aprhost (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_RUNTIME_PACKAGE_NAME aprhost)
set(CPACK_DEBIAN_RUNTIME_DESCRIPTION "The program, its library, and the plugins that need no GPU.")
set(CPACK_DEBIAN_RUNTIME_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_RUNTIME_PACKAGE_SUGGESTS "aprhost-cuda, aprhost-vulkan")
set(CPACK_DEBIAN_DEV_DESCRIPTION "Headers, CMake files and examples, for writing plugins and for embedding.")
set(CPACK_DEBIAN_DEV_PACKAGE_DEPENDS ${same_release})
set(CPACK_DEBIAN_DEV_PACKAGE_RECOMMENDS "cmake (>= 3.25), g++")
set(CPACK_DEBIAN_DEV_PACKAGE_SUGGESTS "libssl-dev, libxxhash-dev, nlohmann-json3-dev, pkg-config, zlib1g-dev")
set(CPACK_DEBIAN_VULKAN_DESCRIPTION "The backend for GPUs with Vulkan 1.2.")
set(CPACK_DEBIAN_VULKAN_PACKAGE_DEPENDS "${same_release}, libvulkan1")
set(CPACK_DEBIAN_VULKAN_PACKAGE_RECOMMENDS "mesa-vulkan-drivers | vulkan-icd")
set(CPACK_DEBIAN_CUDA_DESCRIPTION "The backend for NVIDIA GPUs. It needs their driver, but no toolkit.")
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS ${same_release})
set(CPACK_DEBIAN_CUDA_PACKAGE_SUGGESTS libcuda1)
include(CPack)

# aprhost_add_plugin(<target> ID <id> KIND <format|tokenizer|backend|stage> SOURCES <file>...
#                    [VERSION <version>] [DESCRIPTION <text>] [INTERFACES <id>...]
#                    [ALGORITHMS <name>...] [STEPS <name>...] [PRIORITY <number>] [OUTPUT_DIRECTORY <dir>])
#
# Builds a plugin that exports one symbol, and writes its manifest beside it. INTERFACES defaults to
# aprhost.<kind>/1. A tokenizer lists its ALGORITHMS and pipeline STEPS. Of the backends with a PRIORITY,
# the highest that can run a model is the default; one without is used only when asked for.
function(aprhost_add_plugin target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "ID;KIND;VERSION;DESCRIPTION;PRIORITY;OUTPUT_DIRECTORY"
                        "SOURCES;INTERFACES;ALGORITHMS;STEPS")
  if(NOT arg_ID OR NOT arg_KIND OR NOT arg_SOURCES OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "aprhost_add_plugin(${target}) needs ID, KIND and SOURCES, and no unknown arguments")
  endif()
  if(NOT arg_VERSION)
    set(arg_VERSION ${PROJECT_VERSION})
  endif()
  if(NOT arg_INTERFACES)
    set(arg_INTERFACES aprhost.${arg_KIND}/1)
  endif()
  if(NOT arg_OUTPUT_DIRECTORY)
    set(arg_OUTPUT_DIRECTORY ${APRHOST_PLUGIN_OUTPUT_DIRECTORY}/${arg_KIND}s)
  endif()

  set(exports ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/plugin.map)
  add_library(${target} MODULE ${arg_SOURCES})
  target_link_libraries(${target} PRIVATE aprhost::sdk)
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports} LINKER:-z,defs)
  target_compile_definitions(${target} PRIVATE APRH_PLUGIN_ID="${arg_ID}" APRH_PLUGIN_KIND="${arg_KIND}"
                                               APRH_PLUGIN_VERSION="${arg_VERSION}")
  set_target_properties(${target} PROPERTIES
    PREFIX ""
    OUTPUT_NAME aprhost-${arg_ID}
    LIBRARY_OUTPUT_DIRECTORY ${arg_OUTPUT_DIRECTORY}
    LINK_DEPENDS ${exports}
    C_VISIBILITY_PRESET hidden
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON)

  set(manifest "abi = 1\nlibrary = \"$<TARGET_FILE_NAME:${target}>\"\n")
  foreach(key id version kind description)
    string(TOUPPER ${key} name)
    string(REGEX REPLACE "([\\\"])" "\\\\\\1" text "${arg_${name}}")
    string(APPEND manifest "${key} = \"${text}\"\n")
  endforeach()
  foreach(key interfaces algorithms steps)
    string(TOUPPER ${key} name)
    if(arg_${name})
      list(JOIN arg_${name} "\", \"" items)
      string(APPEND manifest "${key} = [\"${items}\"]\n")
    endif()
  endforeach()
  if(arg_PRIORITY)
    string(APPEND manifest "priority = ${arg_PRIORITY}\n")
  endif()
  file(GENERATE OUTPUT ${arg_OUTPUT_DIRECTORY}/aprhost-${arg_ID}.plugin.toml CONTENT "${manifest}")
  set_property(GLOBAL APPEND PROPERTY APRHOST_PLUGIN_TARGETS ${target})
endfunction()

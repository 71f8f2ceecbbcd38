# A library of their own, which the backends' tests link without the rest.
file(GLOB cases CONFIGURE_DEPENDS backend/*.cpp)
aprhost_add_library(aprhost_backend_cases ${cases} findings.cpp)
target_link_libraries(aprhost_backend_cases PUBLIC aprhost_core aprhost_seeded)
# Cases spend their time in the backends, and the optimiser is slow on them.
file(GLOB unoptimised CONFIGURE_DEPENDS backend/*_cases.cpp)
set_source_files_properties(${unoptimised} PROPERTIES COMPILE_OPTIONS -O0)

aprhost_add_library(aprhost_conform
  backend_checks.cpp
  containers.cpp
  cost_check.cpp
  format_checks.cpp
  stage_checks.cpp
  suite.cpp
  tokenizer_checks.cpp)
target_link_libraries(aprhost_conform PUBLIC aprhost_backend_cases PRIVATE aprhost_convert)
target_compile_options(aprhost_conform PRIVATE -O0)

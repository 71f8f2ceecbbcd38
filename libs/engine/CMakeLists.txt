aprhost_add_library(aprhost_engine
  cache/budget.cpp
  cache/places.cpp
  cache/prefix_index.cpp
  cache/reuse.cpp
  cache/transfer.cpp
  candidates.cpp
  compile.cpp
  drafter.cpp
  engine.cpp
  post_process.cpp
  sampler.cpp
  sampling/drawer.cpp
  sampling/passes.cpp
  scheduling/admission.cpp
  scheduling/fair_queue.cpp
  scheduling/row_planner.cpp
  scheduling/speculation.cpp
  score.cpp
  stop_strings.cpp)
target_link_libraries(aprhost_engine PUBLIC aprhost_core PRIVATE aprhost_probe PkgConfig::xxHash)
# Lets the passes over all logits use vectors. Neither flag changes a result.
set_source_files_properties(sampling/passes.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")

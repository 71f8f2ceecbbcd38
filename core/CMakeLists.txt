aprhost_add_library(aprhost_core
  backend.cpp
  checked_tensors.cpp
  checker.cpp
  graph_builder.cpp
  holes.cpp
  host.cpp
  loader.cpp
  memory_cost.cpp
  model_file.cpp
  model_manifest.cpp
  open_backend.cpp
  plugin_folders.cpp
  plugin_gaps.cpp
  plugin_manifest.cpp
  registry.cpp
  stage.cpp
  team.cpp
  tensor_hashes.cpp
  thread_pool.cpp
  tokenizer.cpp
  toml_file.cpp
  topology/affinity.cpp
  topology/machine.cpp
  topology/team_layout.cpp)
target_link_libraries(aprhost_core PRIVATE Boost::filesystem spdlog::spdlog tomlplusplus::tomlplusplus
                                           aprhost::sdk_entries PkgConfig::hwloc ${CMAKE_DL_LIBS})

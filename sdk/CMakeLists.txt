add_library(aprhost_abi INTERFACE)
add_library(aprhost::abi ALIAS aprhost_abi)
target_include_directories(aprhost_abi INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)

add_library(aprhost_sdk STATIC
  src/backend.cpp
  src/cache_file.cpp
  src/container.cpp
  src/decode.cpp
  src/error.cpp
  src/file_draft.cpp
  src/free_memory.cpp
  src/graph.cpp
  src/interpreter.cpp
  src/interpreter_cost.cpp
  src/log.cpp
  src/mapped_file.cpp
  src/mapping_guard.cpp
  src/metadata.cpp
  src/packed_metadata.cpp
  src/pieces.cpp
  src/precision.cpp
  src/stage.cpp
  src/team.cpp
  src/tensor.cpp
  src/tensor_type.cpp
  src/text.cpp
  src/threads.cpp
  src/tokenizer.cpp)
add_library(aprhost::sdk ALIAS aprhost_sdk)
set_target_properties(aprhost_sdk PROPERTIES UNITY_BUILD OFF) # So that a plugin links only the parts that it uses.
target_include_directories(aprhost_sdk PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(aprhost_sdk PUBLIC cxx_std_20)
target_link_libraries(aprhost_sdk PUBLIC Threads::Threads)
set_source_files_properties(src/decode.cpp src/interpreter.cpp src/stage.cpp PROPERTIES COMPILE_OPTIONS -O3)

add_library(aprhost_sdk_json STATIC src/json.cpp)
add_library(aprhost::sdk_json ALIAS aprhost_sdk_json)
target_link_libraries(aprhost_sdk_json PUBLIC aprhost_sdk nlohmann_json::nlohmann_json)

add_library(aprhost_sdk_entries STATIC src/entries.cpp)
add_library(aprhost::sdk_entries ALIAS aprhost_sdk_entries)
target_link_libraries(aprhost_sdk_entries PUBLIC aprhost_sdk PRIVATE OpenSSL::Crypto PkgConfig::xxHash ZLIB::ZLIB)

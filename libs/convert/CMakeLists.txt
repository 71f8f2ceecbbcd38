pkg_check_modules(yaml REQUIRED IMPORTED_TARGET GLOBAL yaml-0.1)

aprhost_add_library(aprhost_convert
  compare.cpp
  conversion.cpp
  destination.cpp
  dialect_stage.cpp
  finite.cpp
  hashes.cpp
  model_card.cpp
  pieces.cpp
  readers.cpp
  replacing.cpp
  settings_entry.cpp
  statistics.cpp
  target.cpp
  tokenizer_step.cpp
  validate.cpp)
target_link_libraries(aprhost_convert PUBLIC aprhost_core aprhost_model aprhost_tokenizer
                                      PRIVATE aprhost_runtime aprhost::sdk_entries aprhost::sdk_json PkgConfig::yaml)

aprhost_add_library(aprhost_diagnose
  activations.cpp
  backend_check.cpp
  diff.cpp
  gates.cpp
  judging.cpp
  likelihood.cpp
  matrix.cpp
  ollama.cpp
  recording.cpp
  row_order.cpp
  specimen.cpp
  speed_gates.cpp
  tensor_causes.cpp
  tensor_diff.cpp
  tokenizer_checks.cpp
  unobserved.cpp)
target_link_libraries(aprhost_diagnose
  PUBLIC aprhost_convert aprhost_runtime
  PRIVATE aprhost_probe aprhost::sdk_json CURL::libcurl)

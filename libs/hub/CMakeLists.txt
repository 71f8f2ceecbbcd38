aprhost_add_library(aprhost_hub
  blob.cpp
  cache.cpp
  cached.cpp
  digest.cpp
  download.cpp
  fetch.cpp
  files.cpp
  gguf_names.cpp
  http.cpp
  inventory.cpp
  judgement.cpp
  local.cpp
  opening.cpp
  preview.cpp
  reference.cpp
  remote.cpp
  selection.cpp
  settings.cpp
  templates.cpp
  token.cpp
  url.cpp)
target_link_libraries(aprhost_hub
  PUBLIC aprhost_model
  PRIVATE aprhost::sdk_json Boost::headers CURL::libcurl OpenSSL::Crypto)
aprhost_optimise_lightly(aprhost_hub)

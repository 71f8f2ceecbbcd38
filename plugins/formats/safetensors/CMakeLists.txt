aprhost_add_plugin(aprhost_safetensors ID safetensors KIND format
  DESCRIPTION "SafeTensors files, their indexes and Hugging Face folders"
  SOURCES folder.cpp read.cpp safetensors.cpp stow.cpp write.cpp)
target_link_libraries(aprhost_safetensors PRIVATE aprhost_formats_shared aprhost::sdk_entries aprhost::sdk_json)

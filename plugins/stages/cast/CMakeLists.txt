aprhost_add_plugin(aprhost_cast ID cast KIND stage
  DESCRIPTION "Stores tensors as f32, f16 or bf16, decoding quantized ones"
  SOURCES cast.cpp)
target_link_libraries(aprhost_cast PRIVATE aprhost_stages_shared)

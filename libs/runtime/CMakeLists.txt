# It stands alone, so that its tests under ThreadSanitizer have little to build.
aprhost_add_library(aprhost_scheduler scheduler.cpp)
target_link_libraries(aprhost_scheduler PUBLIC aprhost_engine Threads::Threads)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/scheduler.cpp$")
aprhost_add_library(aprhost_runtime ${sources})
target_link_libraries(aprhost_runtime PUBLIC aprhost_chat aprhost_hub aprhost_model aprhost_scheduler aprhost_tokenizer)

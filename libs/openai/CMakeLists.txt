file(GLOB sources CONFIGURE_DEPENDS *.cpp)
aprhost_add_library(aprhost_openai ${sources})
target_link_libraries(aprhost_openai PUBLIC aprhost_runtime aprhost::sdk_json PRIVATE Boost::headers OpenSSL::Crypto)

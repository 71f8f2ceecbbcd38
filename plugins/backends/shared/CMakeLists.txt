aprhost_add_library(aprhost_backends_shared plan.cpp tuning.cpp)

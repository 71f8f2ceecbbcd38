aprhost_add_library(aprhost_seeded random.cpp)

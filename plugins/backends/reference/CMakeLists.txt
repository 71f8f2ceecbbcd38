aprhost_add_plugin(aprhost_reference ID reference KIND backend
  DESCRIPTION "A plain interpreter with sums in double, which the other backends are tested against"
  SOURCES reference.cpp)

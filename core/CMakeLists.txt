tutti_folder(core
  SOURCES
    dtype.cpp
    layout.cpp
    scalar.cpp
    shape.cpp)

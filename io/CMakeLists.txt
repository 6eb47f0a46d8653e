tutti_folder(io
  SOURCES
    file.cpp)

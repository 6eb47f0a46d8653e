find_package(yaml-cpp REQUIRED)
# The target has a namespace from yaml-cpp 0.8 on.
if(NOT TARGET yaml-cpp::yaml-cpp)
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()

tutti_folder(launch
  SOURCES
    config_file.cpp
    yaml.cpp
  LIBRARIES yaml-cpp::yaml-cpp)

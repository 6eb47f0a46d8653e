tutti_folder(models
  SOURCES
    initializers.cpp
    layers.cpp
    loss.cpp
    networks.cpp)

# These see only the public headers. project/ is also a CMake project of its own.
foreach(name components own_loop tensors vae_gan whole_jobs)
  add_executable(example_${name} library/${name}.cpp)
endforeach()
add_executable(example_project EXCLUDE_FROM_ALL project/main.cpp)

foreach(name components own_loop project tensors vae_gan whole_jobs)
  tutti_warnings(example_${name})
  target_compile_options(example_${name} PRIVATE -O0)
  target_link_libraries(example_${name} PRIVATE tutti::tutti)
endforeach()

tutti_folder(autograd EXCEPT "^cases/")
add_subdirectory(cases)

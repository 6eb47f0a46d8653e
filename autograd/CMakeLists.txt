tutti_folder(autograd COLD EXCEPT "^cases/")
add_subdirectory(cases)

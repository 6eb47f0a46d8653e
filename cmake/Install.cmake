# The component `runtime` is the program, the library and its modules. `development` adds the
# public headers and the CMake package. All find each other wherever the prefix is moved.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(TARGET tutti_program APPEND PROPERTY INSTALL_RPATH $ORIGIN/${to_libraries})
# Dependencies outside the system's folders, as a cluster's modules provide, stay findable.
set_target_properties(tutti tutti_sentencepiece PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS tutti tutti_program EXPORT tutti
  RUNTIME COMPONENT runtime
  LIBRARY COMPONENT runtime NAMELINK_COMPONENT development
  FILE_SET HEADERS COMPONENT development)
install(TARGETS tutti_sentencepiece LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT runtime)
if(TARGET tutti_parquet)
  install(TARGETS tutti_parquet LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT runtime)
  if(TUTTI_ARROW_LIBRARIES)
    set_property(TARGET tutti_parquet APPEND PROPERTY INSTALL_RPATH $ORIGIN/tutti)
    install(FILES ${TUTTI_ARROW_LIBRARIES} DESTINATION ${CMAKE_INSTALL_LIBDIR}/tutti COMPONENT runtime)
  else()
    set_target_properties(tutti_parquet PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
endif()
if(TARGET tutti_gloo)
  set_target_properties(tutti_gloo PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS tutti_gloo LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT runtime)
endif()
if(TARGET tutti_cuda)
  set_property(TARGET tutti_cuda APPEND PROPERTY INSTALL_RPATH $ORIGIN)
  install(TARGETS tutti_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT runtime)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tutti)
write_basic_package_version_file(tuttiConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT tutti NAMESPACE tutti:: FILE tuttiTargets.cmake DESTINATION ${package_folder}
        COMPONENT development)
install(FILES cmake/tuttiConfig.cmake ${PROJECT_BINARY_DIR}/tuttiConfigVersion.cmake
        DESTINATION ${package_folder} COMPONENT development)

# The program writes its own schema and completion.
set(schema ${PROJECT_BINARY_DIR}/schema.json)
set(completion ${PROJECT_BINARY_DIR}/completion.bash)
install(CODE "
  execute_process(COMMAND \"$<TARGET_FILE:tutti_program>\" schema OUTPUT_FILE \"${schema}\")
  execute_process(COMMAND \"$<TARGET_FILE:tutti_program>\" completion OUTPUT_FILE \"${completion}\")"
  COMPONENT runtime)
install(FILES ${schema} DESTINATION ${CMAKE_INSTALL_DATADIR}/tutti COMPONENT runtime)
install(FILES ${completion} DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        RENAME tutti COMPONENT runtime)
install(DIRECTORY configs DESTINATION ${CMAKE_INSTALL_DATADIR}/tutti COMPONENT runtime)
install(DIRECTORY docs examples DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT runtime
        PATTERN data EXCLUDE)
install(FILES README.md CHANGELOG.md CONTRIBUTING.md DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT runtime)

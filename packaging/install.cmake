# What is installed besides the compiled programs.

# The build tree is laid out like an installation.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
file(GLOB scripts CONFIGURE_DEPENDS scripts/pbsmem-*)
foreach(script IN LISTS scripts)
  configure_file(${script} ${PROJECT_BINARY_DIR}/bin/ COPYONLY)
endforeach()
install(PROGRAMS ${scripts} DESTINATION bin)

# The compiler's runtime is newer than most nodes', and a MOM has no LD_LIBRARY_PATH to find it by.
foreach(name libstdc++.so.6 libgcc_s.so.1)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${name}
    OUTPUT_VARIABLE link OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  file(REAL_PATH ${link} library)
  install(FILES ${library} DESTINATION ${PBSMEM_LIBDIR} RENAME ${name})
endforeach()

install(FILES packaging/pbsmem.conf packaging/openpbs/pbsmem_hook.py
  packaging/prometheus/pbsmem-rules.yml packaging/grafana/pbsmem-dashboard.json
  DESTINATION share/pbsmem)
install(FILES packaging/completion.bash DESTINATION share/bash-completion/completions RENAME pbsmem)
install(DIRECTORY docs/ DESTINATION share/doc/pbsmem PATTERN man EXCLUDE)

foreach(section 1 5 8)
  file(GLOB pages CONFIGURE_DEPENDS docs/man/*.${section})
  install(FILES ${pages} DESTINATION share/man/man${section})
endforeach()

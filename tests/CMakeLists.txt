# A directory with a CMakeLists.txt holds C++ tests, and one with test_*.py is a pytest suite.
# Each test has its directory's name as a label; docs/testing.md lists the other labels.

# Debian's Python, since Debian's pytest is installed for it.
set(PBSMEM_TEST_PYTHON /usr/bin/python3 CACHE FILEPATH "The interpreter that runs pytest")

# These are CPU-bound or share an expensive fixture. All other suites mostly wait.
set(serial_suites advice exact formats guest openpbs summary)
# These measure short peaks, and need an idle machine.
set(exclusive_suites exact)
# These have a stage of their own in scripts/check.
set(system_suites guest packages)
# These run whole under ASan; of the other suites, only marked tests do.
set(asan_suites formats summary)

add_custom_target(unit_test_programs)
file(GLOB cmake_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
foreach(cmake_file IN LISTS cmake_files)
  cmake_path(GET cmake_file PARENT_PATH directory)
  add_subdirectory(${directory})
  set_property(DIRECTORY ${directory} PROPERTY LABELS unit ${directory})
  get_property(tests DIRECTORY ${directory} PROPERTY TESTS)
  if(tests)
    get_property(targets DIRECTORY ${directory} PROPERTY BUILDSYSTEM_TARGETS)
    add_dependencies(unit_test_programs ${targets})
  endif()
endforeach()

function(add_pytest_test name label)
  add_test(NAME ${name} COMMAND ${PBSMEM_TEST_PYTHON} -m pytest -q ${ARGN}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS "${label};${name}" RUN_SERIAL ON TIMEOUT 1800
    ENVIRONMENT "PBSMEM_BUILD=${PROJECT_BINARY_DIR};${sanitizer_environment}")
endfunction()

file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.py)
list(TRANSFORM suites REPLACE "/.*" "")
list(REMOVE_DUPLICATES suites)

if(PBSMEM_SANITIZE OR CMAKE_CXX_FLAGS MATCHES "-fsanitize=thread")
  set(sanitizer_environment PBSMEM_SANITIZED=1)
  list(REMOVE_ITEM suites ${system_suites} ${exclusive_suites})
  if(PBSMEM_SANITIZE)
    list(REMOVE_ITEM suites ${asan_suites})
    add_pytest_test(asan integration -n 4 -m asan ${suites})
    set(suites ${asan_suites})
  else()
    add_pytest_test(tsan integration -n 4 -m tsan ${suites})
    set(suites)
  endif()
endif()

foreach(suite IN LISTS suites)
  set(label integration)
  if(suite IN_LIST exclusive_suites)
    set(label exclusive)
  elseif(suite IN_LIST system_suites)
    set(label system)
  endif()
  if(suite IN_LIST serial_suites)
    add_pytest_test(${suite} ${label} ${suite})
  else()
    add_pytest_test(${suite} ${label} -n 4 ${suite})
  endif()
endforeach()

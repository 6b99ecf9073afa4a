find_package(Catch2 REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(unit_tests ${sources})
# A unity build has one translation unit for each directory.
set_target_properties(unit_tests PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH directory)
  cmake_path(GET directory FILENAME group)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()
target_include_directories(unit_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(unit_tests PRIVATE sampler_core $<COMPILE_ONLY:common_headers> Catch2::Catch2WithMain)
target_precompile_headers(unit_tests PRIVATE support/catch_framework.hpp
  <chrono> <filesystem> <functional> <map> <ranges> <set> <fmt/format.h>)
target_compile_definitions(unit_tests PRIVATE TEST_DATA_DIR="${PROJECT_SOURCE_DIR}/tests/data")
# Optimizing test code only slows the build.
target_compile_options(unit_tests PRIVATE -O0)

add_test(NAME unit COMMAND unit_tests)

cmake_minimum_required(VERSION 4.4)
project(pbsmem VERSION 0.1.0 LANGUAGES CXX)

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "pbsmem needs GCC 16 or later, and ${CMAKE_CXX_COMPILER} is "
    "${CMAKE_CXX_COMPILER_VERSION}. Name another in CXX, and configure a new build directory.")
endif()

option(PBSMEM_TESTS "Build the tests" ON)
option(PBSMEM_WERROR "Treat compiler warnings as errors" OFF)
option(PBSMEM_SANITIZE "Build with ASan and UBSan" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
# There are no C++ modules, and scanning for them would turn unity builds off.
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion
                    -Wno-missing-field-initializers -ffunction-sections -fdata-sections)
# The same for programs and libraries, so that one precompiled header serves all.
add_compile_options(-fPIC -fno-semantic-interposition)
add_link_options(-Wl,--gc-sections -Wl,--as-needed)
if(PBSMEM_WERROR)
  add_compile_options(-Werror)
endif()
if(PBSMEM_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS program_options filesystem)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(simdjson REQUIRED)
find_package(Threads REQUIRED)
find_package(pugixml REQUIRED)
# The hooks must need only libc, so whatever they use is linked statically.
foreach(name boost_program_options boost_filesystem pugixml)
  find_library(ARCHIVE_${name} NAMES lib${name}.a REQUIRED)
  list(APPEND PBSMEM_ARCHIVES ${ARCHIVE_${name}})
endforeach()

# The build tree is laid out like an installation, because the programs find each other by
# relative path.
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(PBSMEM_LIBDIR lib/pbsmem)
set(PBSMEM_LIBEXECDIR libexec/pbsmem)

# Parsing these headers takes longer than compiling most source files.
file(CONFIGURE OUTPUT common_headers.cpp CONTENT "")
add_library(common_headers OBJECT ${PROJECT_BINARY_DIR}/common_headers.cpp)
target_precompile_headers(common_headers PRIVATE
  <algorithm> <array> <atomic> <charconv> <chrono> <cmath> <deque> <expected> <filesystem>
  <functional> <list> <map> <memory> <mutex> <optional> <ranges> <set> <span> <string> <thread>
  <unordered_map> <variant> <vector> <fmt/chrono.h> <fmt/format.h> <fmt/ranges.h>)
target_compile_definitions(common_headers PUBLIC PBSMEM_VERSION="${PROJECT_VERSION}"
  PBSMEM_INSTALLED_SAMPLER="${CMAKE_INSTALL_PREFIX}/${PBSMEM_LIBEXECDIR}/sampler")
# lib/base/fmt_instances.cpp compiles the rest of fmt.
target_include_directories(common_headers SYSTEM PUBLIC
  $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(common_headers PUBLIC
  nlohmann_json::nlohmann_json Boost::headers Threads::Threads)

function(pbsmem_use_common_headers target)
  target_link_libraries(${target} PRIVATE $<COMPILE_ONLY:common_headers>)
  if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_precompile_headers(${target} REUSE_FROM common_headers)
  endif()
endfunction()

add_subdirectory(lib)

function(pbsmem_program name source_dir destination)
  file(GLOB sources CONFIGURE_DEPENDS ${source_dir}/*.cpp)
  list(REMOVE_ITEM sources ${ARGN} "")
  add_executable(pbsmem_${source_dir} ${sources})
  target_include_directories(pbsmem_${source_dir} PRIVATE ${PROJECT_SOURCE_DIR})
  pbsmem_use_common_headers(pbsmem_${source_dir})
  set_target_properties(pbsmem_${source_dir} PROPERTIES
    OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${destination})
  install(TARGETS pbsmem_${source_dir} DESTINATION ${destination})
endfunction()

pbsmem_program(pbsmem cli bin)
target_link_libraries(pbsmem_cli PRIVATE pbsmem)
set_target_properties(pbsmem_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../${PBSMEM_LIBDIR}")

# All of the sampler but main(), for the tests too.
file(GLOB sampler_sources CONFIGURE_DEPENDS sampler/*.cpp)
list(FILTER sampler_sources EXCLUDE REGEX "/main\\.cpp$")
add_library(sampler_core STATIC ${sampler_sources})
target_include_directories(sampler_core PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(sampler_core PUBLIC pbsmem)
pbsmem_use_common_headers(sampler_core)

pbsmem_program(sampler sampler ${PBSMEM_LIBEXECDIR} ${sampler_sources})
target_link_libraries(pbsmem_sampler PRIVATE sampler_core)
set_target_properties(pbsmem_sampler PROPERTIES INSTALL_RPATH "$ORIGIN/../../${PBSMEM_LIBDIR}")

# A loader error in a hook would requeue every job.
foreach(hook prologue epilogue)
  pbsmem_program(${hook} ${hook} ${PBSMEM_LIBEXECDIR})
  target_link_libraries(pbsmem_${hook} PRIVATE pbsmem_static -static-libstdc++ -static-libgcc)
  # A toolchain's libstdc++.a can bring 13 MB of debug information.
  target_link_options(pbsmem_${hook} PRIVATE $<$<CONFIG:Release>:LINKER:--strip-debug>)
  # With lazy binding, each forked child would resolve the same symbols again.
  target_link_options(pbsmem_${hook} PRIVATE LINKER:-z,now)
endforeach()

include(packaging/install.cmake)

if(PBSMEM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

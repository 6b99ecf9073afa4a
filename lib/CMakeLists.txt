# Each directory is a module, compiled once for the shared and the static library. A module's
# include path has only itself and the modules of lower layers, so a backward include fails.
set(layers
  "base"
  "model kernel"
  "config codec scheduler monitor"
  "sizing policy store rpc"
  "diagnosis"
  "render"
  "aggregate delivery"
  "lifecycle admin submission")

set(lower_include_directories)
foreach(layer IN LISTS layers)
  separate_arguments(modules UNIX_COMMAND ${layer})
  foreach(module IN LISTS modules)
    set(include_directory ${PROJECT_BINARY_DIR}/modules/${module})
    file(MAKE_DIRECTORY ${include_directory})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${module} ${include_directory}/${module} SYMBOLIC)

    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${module}/*.cpp)
    add_library(module_${module} OBJECT ${sources})
    target_include_directories(module_${module} PRIVATE
      ${include_directory} ${lower_include_directories})
    pbsmem_use_common_headers(module_${module})
    list(APPEND objects $<TARGET_OBJECTS:module_${module}>)
  endforeach()
  list(TRANSFORM modules PREPEND ${PROJECT_BINARY_DIR}/modules/)
  list(APPEND lower_include_directories ${modules})
endforeach()
# GCC puts an object's pointer constants in one section, so node_sink.cpp in a unity object would
# link all of the epilogue into the prologue.
set_source_files_properties(base/fmt_instances.cpp lifecycle/node_sink.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(module_aggregate PRIVATE simdjson::simdjson)
target_link_libraries(module_submission PRIVATE simdjson::simdjson)

add_library(pbsmem SHARED ${objects})
target_include_directories(pbsmem INTERFACE ${lower_include_directories})
target_link_libraries(pbsmem PUBLIC Threads::Threads Boost::program_options
  PRIVATE Boost::filesystem pugixml::pugixml simdjson::simdjson)
target_link_options(pbsmem PRIVATE -Wl,-Bsymbolic-functions)
set_target_properties(pbsmem PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${PBSMEM_LIBDIR})
install(TARGETS pbsmem DESTINATION ${PBSMEM_LIBDIR})

add_library(pbsmem_static STATIC ${objects})
target_include_directories(pbsmem_static INTERFACE ${lower_include_directories})
target_link_libraries(pbsmem_static PUBLIC Threads::Threads ${PBSMEM_ARCHIVES})

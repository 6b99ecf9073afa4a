# Static, so that they have no shared libraries in their RSS and also run in a bare QEMU guest.
function(add_harness_program name directory)
  file(GLOB sources CONFIGURE_DEPENDS ${directory}/*.cpp)
  add_executable(${name} ${sources})
  target_compile_options(${name} PRIVATE -fno-sanitize=all -O1)
  target_link_options(${name} PRIVATE -fno-sanitize=all -static -s)
  target_link_libraries(${name} PRIVATE Threads::Threads)
endfunction()

add_harness_program(workload workload)
add_harness_program(pbs_mom mom)

foreach(name stepped_clock failing_fork throwing_poll)
  add_library(${name} MODULE ${name}.cpp)
  target_compile_options(${name} PRIVATE -fno-sanitize=all)
  target_link_options(${name} PRIVATE -fno-sanitize=all)
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
endforeach()

# Tests copy it over an installation's sampler.
add_executable(fast_sampler fast_sampler.cpp)
pbsmem_use_common_headers(fast_sampler)
target_link_libraries(fast_sampler PRIVATE sampler_core)
set_target_properties(fast_sampler PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/../../${PBSMEM_LIBDIR}")

add_custom_target(harness DEPENDS workload pbs_mom stepped_clock failing_fork throwing_poll fast_sampler)

dunlin_dependency(cmocka cmocka cmocka.h)

# unit/LAYER/NAME_test.c is the program and test LAYER_NAME, linked to that layer and to the folder's other sources.
# A folder that names no layer gets them all.
file(GLOB tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit unit/*/*_test.c)
foreach(test IN LISTS tests)
  string(REGEX MATCH "(.*)/(.*)_test.c" _ ${test})
  set(layer ${CMAKE_MATCH_1})
  set(name ${layer}_${CMAKE_MATCH_2})
  if(NOT TARGET ${layer}_support)
    file(GLOB support CONFIGURE_DEPENDS unit/${layer}/*.c)
    list(FILTER support EXCLUDE REGEX "_test.c$")
    add_library(${layer}_support INTERFACE)
    target_link_libraries(${layer}_support INTERFACE $<IF:$<TARGET_EXISTS:dn_${layer}>,dn_${layer},dn_native> dep::cmocka)
    target_sources(${layer}_support INTERFACE ${support})
  endif()
  add_executable(${name} unit/${test})
  target_link_libraries(${name} ${layer}_support)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME ${name} COMMAND ${name})
  # What lavapipe's globals point to would look like a leak once it is unloaded.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT VK_LOADER_DISABLE_DYNAMIC_LIBRARY_UNLOADING=1)
endforeach()
target_link_libraries(ops_selection dn_model)
target_link_options(ops_watchdog PRIVATE -Wl,--wrap=dn_gpu_dispatch,--wrap=dn_gpu_submit)

# Lavapipe compiles about three times faster without LLVM's optimizations, and compiling is what these tests cost.
set_property(TEST kernels_variants APPEND PROPERTY ENVIRONMENT
             GALLIVM_PERF=nopt DUNLIN_TEST_TIER=baseline DUNLIN_TEST_BRIEF=0/10)
set_property(TEST kernels_limits APPEND PROPERTY ENVIRONMENT GALLIVM_PERF=nopt DUNLIN_TEST_TIER=baseline DUNLIN_TEST_CHECKS=1)
set_property(TEST requests_past APPEND PROPERTY ENVIRONMENT GALLIVM_PERF=nopt)
set_tests_properties(kernels_limits PROPERTIES LABELS variants)

# A share of the brief suite, with lavapipe's subgroups of that size. A GPU keeps its own.
function(dunlin_variants tier subgroup checks seed share)
  set(name variants_${tier}_${subgroup}_checks_${checks})
  math(EXPR width "32 * ${subgroup}")
  add_test(NAME ${name} COMMAND kernels_variants)
  set_tests_properties(${name} PROPERTIES LABELS variants)
  set_property(TEST ${name} PROPERTY ENVIRONMENT GALLIVM_PERF=nopt LP_NATIVE_VECTOR_WIDTH=${width} DUNLIN_TEST_TIER=${tier}
               DUNLIN_TEST_CHECKS=${checks} DUNLIN_TEST_SEED=${seed} DUNLIN_TEST_BRIEF=${share})
endfunction()

# The first two are the halves of one suite, so that between them they force every row.
dunlin_variants(auto 8 0 2 0/2)
dunlin_variants(auto 8 1 2 1/2)
dunlin_variants(auto 4 0 3 0/8)
dunlin_variants(auto 4 1 3 5/8)
dunlin_variants(auto 16 0 4 0/8)
dunlin_variants(auto 16 1 4 5/8)
dunlin_variants(baseline 8 0 5 0/4)
dunlin_variants(baseline 8 1 5 1/4)

# probes/LAYER/NAME.c is the program NAME_probe, through which the tests in oracle/ reach inside that layer.
file(GLOB probes CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/probes probes/*/*.c)
foreach(probe IN LISTS probes)
  string(REGEX MATCH "(.*)/(.*).c" _ ${probe})
  add_executable(${CMAKE_MATCH_2}_probe probes/${probe})
  target_link_libraries(${CMAKE_MATCH_2}_probe dn_${CMAKE_MATCH_1})
  set_target_properties(${CMAKE_MATCH_2}_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

add_executable(sweep ../tools/sweep.c)
target_link_libraries(sweep dn_native)
add_subdirectory(faults)

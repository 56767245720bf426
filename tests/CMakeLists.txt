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

# faults_probe makes allocations and the GPU fail under the public API. tests/oracle/test_faults.py runs it.
add_executable(faults_probe main.c inject.c stages.c)
target_link_libraries(faults_probe dn_onnx)
set_target_properties(faults_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

file(STRINGS inject.c wrappers REGEX "^WRAP")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS inject.c)
foreach(wrapper IN LISTS wrappers)
  string(REGEX MATCH "^WRAP\\([^,]*, ([A-Za-z_]*)" _ "${wrapper}")
  target_link_options(faults_probe PRIVATE -Wl,--wrap=${CMAKE_MATCH_1})
endforeach()

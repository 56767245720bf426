file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(dunlin_cli ${sources})
target_compile_definitions(dunlin_cli PRIVATE _XOPEN_SOURCE=700) # strdup and strnlen
target_link_libraries(dunlin_cli PRIVATE dunlin dn_server dep::yyjson m)
if(NOT WIN32)
  dunlin_dependency(edit edit histedit.h)
  target_link_libraries(dunlin_cli PRIVATE dep::edit)
endif()
set_target_properties(dunlin_cli PROPERTIES OUTPUT_NAME dunlin)

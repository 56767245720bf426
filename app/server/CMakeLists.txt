dunlin_dependency(microhttpd microhttpd microhttpd.h)
find_package(Threads REQUIRED)

set(page server.html server.js chat.js dom.js style.css icon.svg)
list(TRANSFORM page PREPEND ${PROJECT_SOURCE_DIR}/js/demo/)
add_custom_command(OUTPUT page.c DEPENDS ${page} page.cmake VERBATIM
                   COMMAND ${CMAKE_COMMAND} "-DFILES=${page}" -DOUTPUT=page.c -P ${CMAKE_CURRENT_SOURCE_DIR}/page.cmake)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(dn_server STATIC ${sources} page.c)
target_compile_definitions(dn_server PRIVATE _XOPEN_SOURCE=700) # strdup and threads
target_include_directories(dn_server PUBLIC .)
target_link_libraries(dn_server PUBLIC dunlin dn_os PRIVATE dep::microhttpd dep::yyjson Threads::Threads)

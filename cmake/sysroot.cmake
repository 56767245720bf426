# Where no Dawn is installed, the including folder builds against the prefix that tools/setup-deps.sh unpacks, and
# DUNLIN_SYSROOT names it. Its libraries need their own glibc, so programs are linked to its loader.
if(NOT DUNLIN_SYSROOT)
  find_path(DUNLIN_dawn_INCLUDE webgpu/webgpu.h PATHS /usr/local/include /usr/include)
  if(DUNLIN_dawn_INCLUDE)
    return()
  endif()
endif()

set(DUNLIN_SYSROOT "${CMAKE_CURRENT_LIST_DIR}/../.deps/sysroot" CACHE PATH "Where Dawn and the other libraries are unpacked")
set(setup "${CMAKE_CURRENT_LIST_DIR}/../tools/setup-deps.sh")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${setup}")
execute_process(COMMAND "${setup}" "${DUNLIN_SYSROOT}" RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "No Dawn is installed, and none could be unpacked. docs/building.md says how to provide one.")
endif()

get_filename_component(DUNLIN_SYSROOT "${DUNLIN_SYSROOT}" REALPATH)
get_filename_component(DUNLIN_RUNTIME "${DUNLIN_SYSROOT}/usr/lib/lib" REALPATH)
file(GLOB DUNLIN_LOADER RELATIVE "${DUNLIN_RUNTIME}" "${DUNLIN_RUNTIME}/ld-linux-*.so.?")
file(STRINGS "${DUNLIN_SYSROOT}/packages/libwebgpu-dawn-dev" source LIMIT_COUNT 1)
string(REGEX REPLACE ".* " "" DUNLIN_DAWN_VERSION "${source}")

set(CMAKE_FIND_ROOT_PATH "${DUNLIN_SYSROOT}")
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_BUILD_RPATH "${DUNLIN_RUNTIME}")
add_compile_options("--sysroot=${DUNLIN_SYSROOT}")
# The old kind of run path also serves the libraries' own needs.
add_link_options("--sysroot=${DUNLIN_SYSROOT}" "-B${DUNLIN_RUNTIME}" "-L${DUNLIN_RUNTIME}"
                 "-Wl,--disable-new-dtags,-rpath-link,${DUNLIN_RUNTIME},--dynamic-linker=${DUNLIN_RUNTIME}/${DUNLIN_LOADER}")

# Builds against the prefix that tools/setup-deps.sh unpacks. Its libraries need their own glibc, so programs are
# linked to its loader and run directly.
get_filename_component(DUNLIN_SYSROOT "${CMAKE_CURRENT_LIST_DIR}/../.deps/sysroot" REALPATH)
get_filename_component(libraries "${DUNLIN_SYSROOT}/usr/lib/lib" REALPATH)
file(GLOB loader "${libraries}/ld-linux-*.so.?")
file(STRINGS "${DUNLIN_SYSROOT}/dawn-version" version)
set(DUNLIN_DAWN_VERSION "${version}" CACHE STRING "" FORCE)

set(CMAKE_SYSROOT "${DUNLIN_SYSROOT}")
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(link "\"-B${libraries}\" \"-L${libraries}\" \"-Wl,--disable-new-dtags,-rpath,${libraries},-rpath-link,${libraries}\"")
set(CMAKE_SHARED_LINKER_FLAGS_INIT "${link}")
set(CMAKE_EXE_LINKER_FLAGS_INIT "${link} \"-Wl,--dynamic-linker=${loader}\"")

# A project of its own, which builds dunlin's layers with clang's coverage and sanitizers.
cmake_minimum_required(VERSION 3.22)
project(dunlin_fuzz LANGUAGES C)
include(../../cmake/sysroot.cmake)

add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all
                    -fno-sanitize-coverage=stack-depth) # that one differs from run to run
add_subdirectory(../.. dunlin EXCLUDE_FROM_ALL)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -Werror)

# libFuzzer is C++. This name for its library needs no C++ headers in the prefix.
add_library(harness OBJECT harness.c)
target_link_libraries(harness PUBLIC dn_format -l:libstdc++.so.6)
target_link_options(harness PUBLIC -fsanitize=fuzzer,address,undefined -nostdlib++ -Wl,--as-needed)

# LAYER/NAME.c is the program NAME, linked to that layer.
file(GLOB targets CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} */*.c)
foreach(target IN LISTS targets)
  string(REGEX MATCH "(.*)/(.*).c" _ ${target})
  add_executable(${CMAKE_MATCH_2} ${target})
  target_link_libraries(${CMAKE_MATCH_2} harness dn_${CMAKE_MATCH_1})
endforeach()

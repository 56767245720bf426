cmake_minimum_required(VERSION 3.22)
file(STRINGS include/dunlin.h version REGEX "define DUNLIN_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(dunlin VERSION ${version} DESCRIPTION "LLM inference on WebGPU" LANGUAGES C)

option(DUNLIN_PROGRAMS "Build the command line and the examples, and install" ${PROJECT_IS_TOP_LEVEL})
option(DUNLIN_TESTS "Build the tests" ${DUNLIN_PROGRAMS})
option(DUNLIN_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(DUNLIN_WERROR "Treat warnings as errors" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes
                    -Wno-missing-field-initializers $<$<BOOL:${DUNLIN_WERROR}>:-Werror>)
if(DUNLIN_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()

set(DUNLIN_DAWN_VERSION "(version unknown)" CACHE STRING "What `dunlin info` says of Dawn")
include(cmake/sysroot.cmake)

# Finds a library and its header as the target dep::NAME.
function(dunlin_dependency name library header)
  find_library(DUNLIN_${name}_LIBRARY ${library} REQUIRED)
  find_path(DUNLIN_${name}_INCLUDE ${header} PATH_SUFFIXES ${name} REQUIRED)
  add_library(dep::${name} INTERFACE IMPORTED GLOBAL)
  target_link_libraries(dep::${name} INTERFACE ${DUNLIN_${name}_LIBRARY})
  target_include_directories(dep::${name} INTERFACE ${DUNLIN_${name}_INCLUDE})
endfunction()

dunlin_dependency(dawn webgpu_dawn webgpu/webgpu.h)
dunlin_dependency(yyjson yyjson yyjson.h)
dunlin_dependency(nanopb protobuf-nanopb pb_decode.h)
dunlin_dependency(pcre2 pcre2-8 pcre2.h)
dunlin_dependency(utf8proc utf8proc utf8proc.h)
dunlin_dependency(curl curl curl/curl.h)
dunlin_dependency(crypto crypto openssl/evp.h)

# The folder src/NAME as the static library dn_NAME, which may use only the layers and libraries listed after it.
function(dunlin_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${name}/*.c)
  add_library(dn_${name} STATIC ${sources})
  target_include_directories(dn_${name} PUBLIC include src)
  target_compile_definitions(dn_${name} PRIVATE DUNLIN_BUILDING)
  target_link_libraries(dn_${name} PUBLIC ${ARGN})
  set(dunlin_objects ${dunlin_objects} $<TARGET_OBJECTS:dn_${name}> PARENT_SCOPE)
endfunction()

dunlin_layer(base m)
dunlin_layer(os dn_base ${CMAKE_DL_LIBS} $<$<PLATFORM_ID:Windows>:bcrypt> $<$<PLATFORM_ID:Windows>:ws2_32>)
dunlin_layer(format dn_base dep::yyjson dep::nanopb)
dunlin_layer(text dn_format dep::pcre2 dep::utf8proc)
dunlin_layer(chat dn_text)
dunlin_layer(gpu dn_os dep::dawn)
dunlin_layer(shader dn_base)
dunlin_layer(ops dn_gpu dn_shader dn_format)
dunlin_layer(model dn_ops)
dunlin_layer(grammar dn_text)
dunlin_layer(engine dn_model dn_grammar)
dunlin_layer(api dn_engine dn_chat)
dunlin_layer(openai dn_api)
dunlin_layer(wait dn_ops)
dunlin_layer(check dn_wait)
dunlin_layer(native dn_openai dn_check dep::curl dep::crypto)
dunlin_layer(onnx dn_native)

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS kernels/*.wgsl)
add_custom_command(OUTPUT kernels.c DEPENDS ${kernels} cmake/embed.cmake VERBATIM
                   COMMAND ${CMAKE_COMMAND} -DFOLDER=${PROJECT_SOURCE_DIR}/kernels -DOUTPUT=kernels.c
                           -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
target_sources(dn_shader PRIVATE kernels.c)
target_compile_definitions(dn_gpu PRIVATE "DUNLIN_DAWN_VERSION=\"${DUNLIN_DAWN_VERSION}\"")

add_library(dunlin SHARED ${dunlin_objects})
add_library(dunlin::dunlin ALIAS dunlin)
set_target_properties(dunlin PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_include_directories(dunlin PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(dunlin PRIVATE dn_native)
# The symbols of a static dependency stay inside, and the programs' share of src/os stays out.
target_compile_options(dn_os PRIVATE -ffunction-sections)
target_link_options(dunlin PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL,--gc-sections>
                    $<$<PLATFORM_ID:Darwin>:LINKER:-exported_symbol,_dunlin_*>)

# What another project's program is linked with, to start on the glibc in the folder `runtime`.
function(dunlin_runtime_options variable runtime)
  set(${variable} -Wl,--allow-shlib-undefined -Wl,--disable-new-dtags "-Wl,-rpath,${runtime}"
      "-Wl,--dynamic-linker=${runtime}/${DUNLIN_LOADER}" PARENT_SCOPE)
endfunction()

if(DUNLIN_SYSROOT AND NOT PROJECT_IS_TOP_LEVEL)
  dunlin_runtime_options(options "${DUNLIN_RUNTIME}")
  target_link_options(dunlin INTERFACE "$<BUILD_INTERFACE:${options}>")
endif()

if(DUNLIN_PROGRAMS)
  add_subdirectory(app/server)
  add_subdirectory(app/cli)
  foreach(example hello many operators)
    add_executable(${example} examples/${example}.c)
    target_link_libraries(${example} dunlin)
  endforeach()
  add_subdirectory(packaging)
endif()

if(DUNLIN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

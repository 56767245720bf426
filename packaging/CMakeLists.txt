# What `make install` and `make dist` hold. Every path in it is relative, so the tree can move.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The path from one folder of the installed tree to another.
function(dunlin_route variable from to)
  file(RELATIVE_PATH route "${from}" "${to}")
  set(${variable} "${route}" PARENT_SCOPE)
endfunction()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME product)
dunlin_route(bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
dunlin_route(lib_to_include "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")

# ---- The program, and the libraries of a private prefix ----

# One run path serves the build and the installed tree. CMake would pad one that it must rewrite with empty entries,
# which load libraries from the current folder.
set_target_properties(dunlin dunlin_cli PROPERTIES BUILD_WITH_INSTALL_RPATH ON)

if(DUNLIN_SYSROOT)
  set(private ${CMAKE_INSTALL_LIBDIR}/dunlin-runtime)
  file(CREATE_LINK "${DUNLIN_SYSROOT}/usr/lib" "${PROJECT_BINARY_DIR}/dunlin-runtime" SYMBOLIC)
  set_target_properties(dunlin dunlin_cli PROPERTIES INSTALL_RPATH "$ORIGIN/dunlin-runtime/lib")
  set_property(TARGET dunlin_cli APPEND PROPERTY INSTALL_RPATH "$ORIGIN")
  install(TARGETS dunlin_cli DESTINATION ${private})
  configure_file(launcher.sh dunlin @ONLY)
  install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/dunlin TYPE BIN)
  foreach(component product cpu-driver)
    install(CODE "execute_process(COMMAND [[${CMAKE_CURRENT_SOURCE_DIR}/bundle.sh]] ${component} [[${DUNLIN_SYSROOT}]]
                    [[$<TARGET_FILE:dunlin_cli>]] \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${private}\"
                    \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_DOCDIR}/bundled\" COMMAND_ERROR_IS_FATAL ANY)"
            COMPONENT ${component})
  endforeach()

  dunlin_runtime_options(options "$<INSTALL_PREFIX>/${private}/lib")
  target_link_options(dunlin INTERFACE "$<INSTALL_INTERFACE:${options}>")
  dunlin_runtime_options(options "\${libdir}/dunlin-runtime/lib")
  list(JOIN options " " runtime_flags)
  string(APPEND runtime_flags " -Wl,-rpath,\${libdir}")
else()
  set_target_properties(dunlin dunlin_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  set(origin "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>")
  set_target_properties(dunlin_cli PROPERTIES INSTALL_RPATH "${origin};${origin}/${bin_to_lib}")
  install(TARGETS dunlin_cli)
endif()

# ---- The library ----

install(TARGETS dunlin EXPORT dunlin INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ../include/ TYPE INCLUDE)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/dunlin)
install(EXPORT dunlin NAMESPACE dunlin:: FILE dunlinConfig.cmake DESTINATION ${package})
write_basic_package_version_file(dunlinConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/dunlinConfigVersion.cmake DESTINATION ${package})

configure_file(dunlin.pc.in dunlin.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/dunlin.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# ---- The manual ----

install(FILES ../README.md ../CHANGELOG.md ../CONTRIBUTING.md ../LICENSE TYPE DOC)
install(DIRECTORY ../deploy ../docs ../examples TYPE DOC)

# The program writes these from its table of options.
function(dunlin_generated kind folder name)
  add_custom_command(OUTPUT ${name} COMMAND dunlin_cli --generate ${kind} > ${name} DEPENDS dunlin_cli VERBATIM)
  target_sources(dunlin_manual PRIVATE ${name})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name} DESTINATION ${folder})
endfunction()

add_custom_target(dunlin_manual ALL)
if(NOT CMAKE_CROSSCOMPILING)
  dunlin_generated(man ${CMAKE_INSTALL_MANDIR}/man1 dunlin.1)
  dunlin_generated(bash ${CMAKE_INSTALL_DATADIR}/bash-completion/completions dunlin.bash)
  dunlin_generated(zsh ${CMAKE_INSTALL_DATADIR}/zsh/site-functions _dunlin)
  dunlin_generated(fish ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d dunlin.fish)
endif()

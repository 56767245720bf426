# Writes the .wgsl files under FOLDER into the C file OUTPUT as dn_kernel_files. Comments and indentation are dropped;
# line numbers stay.
file(GLOB_RECURSE names RELATIVE ${FOLDER} ${FOLDER}/*.wgsl)
set(code "#include \"shader/compose.h\"\nconst dn_source_file dn_kernel_files[] = {\n")
foreach(name IN LISTS names)
  file(READ ${FOLDER}/${name} text)
  string(REGEX REPLACE " *//[^\n]*" "" text "${text}")
  string(REPLACE "\"" "\\\"" text "${text}")
  string(REGEX REPLACE "\r?\n *" "\\\\n\"\n\"" text "${text}")
  string(APPEND code "{\"${name}\",\n\"${text}\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${code}{0}};\n")

// Composes WGSL from files and constants. A line that starts with '#' is a directive:
//
//   #include formats/FORMAT.wgsl      constants are replaced in the name
//   #let NAME = EXPRESSION            an integer constant, for the rest of the enclosing loop, macro or shader
//   #default NAME = EXPRESSION        the same, unless NAME is set
//   #if E ... #elif E ... #else ... #end
//   #unroll i COUNT ... #end          the body for i = 0 to COUNT - 1, each in braces of its own
//   #unroll i COUNT if E ... #end     the same, but a WGSL loop where E is zero
//   #macro name(a, b) ... #end        lines for later use; its arguments are text
//   #use name(x, y + 1)
//   #read name: TYPE                  a storage buffer, which the host then binds by this name
//   #write name: TYPE                 the same, read_write
//   #require EXPRESSION               an error if it is zero
//
// In other lines, each identifier that names a constant, loop variable or argument is replaced by its value,
// and ## joins two.
// Expressions have C's integer operators without the bitwise ones, and min, max, ceil_div and gcd.
// Constants that the host sets may be any word; `==` and `!=` compare such a word with a quoted one.
#pragma once

#include "base/base.h"

typedef struct {
  const char *name, *text;
} dn_source_file; // a list ends with a NULL name

// The files under kernels/.
extern const dn_source_file dn_kernel_files[];

typedef struct {
  const char *file;
  uint32_t line;
} dn_origin;

enum { DN_MAX_NAME = 32 };

typedef struct {
  dn_buf text;
  dn_buf origins; // a dn_origin for each line of the text
  struct {
    char name[DN_MAX_NAME];
  } bindings[16];
  uint32_t binding_count;
  uint32_t writable; // a bit for each binding
} dn_shader;

// `constants` is "NAME=value NAME=value". Free the shader whether or not it succeeds.
bool dn_compose(const dn_source_file *files, const char *name, const char *constants, dn_shader *shader,
                dunlin_error *err);
void dn_shader_free(dn_shader *shader);

// Rewrites a compiler's message about the text, which holds ":LINE:COLUMN", to start with that line's origin.
void dn_shader_locate(const dn_shader *shader, dunlin_error *err);

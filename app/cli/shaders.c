// --dump-shaders: a file for each shader that the engine composes.
#include <errno.h>
#include <string.h>

#include "cli.h"

// "matmul/vector.wgsl" becomes "007-matmul-vector.wgsl", with its constants in a comment.
static void write_shader(void *user, const char *file, const char *constants, const char *wgsl) {
  cli *c = user;
  char path[4096];
  int size = snprintf(path, sizeof path, "%s/%03u-%s", c->shader_folder, c->shader_count++, file);
  FILE *to = NULL;
  errno = ENAMETOOLONG;
  if (size > 0 && (size_t)size < sizeof path) {
    for (char *slash = path + size - strlen(file); (slash = strchr(slash, '/'));) *slash = '-';
    to = dn_os_stream(path, "wb");
  }
  bool written = to && fprintf(to, "// %s\n%s", constants, wgsl) > 0;
  if ((to && fclose(to) != 0) || !written) c->shader_errno = errno;
}

bool start_shader_dump(cli *c, dunlin_engine_options *options) {
  if (!c->shader_folder) return true;
  options->shaders = (dunlin_shader_sink){write_shader, c};
  return dn_os_make_folder(c->shader_folder) || dn_os_fail(&c->err, "write shaders into", c->shader_folder);
}

bool shaders_written(cli *c) {
  return !c->shader_errno || fail(c, "cannot write shaders into %s: %s", c->shader_folder, strerror(c->shader_errno));
}

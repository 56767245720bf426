#include <stdlib.h>

#include "cli.h"

enum { EXIT_USAGE = 2 };

int main(int argc, char **argv) {
  cli c = {0};
  int status = EXIT_USAGE;
  argv = dn_os_start(argv);
  if (argv ? parse_command_line(&c, argc, argv) : out_of_memory(&c))
    status = (!c.command || c.command(&c)) && flush_output(&c) ? EXIT_SUCCESS : EXIT_FAILURE;
  print_error(&c);
  dunlin_engine_close(c.engine);
  dunlin_model_close(c.model);
  dunlin_model_close(c.draft);
  dunlin_tokens_free(&c.tokens);
  dn_buf_free(&c.input);
  free(c.ids.values);
  free(c.prompt_sizes.values);
  free(c.depths.values);
  return status;
}

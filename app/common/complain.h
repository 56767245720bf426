// The programs' own failures, in the library's form.
#pragma once

#include "dunlin.h"

// Line breaks become spaces, so the message stays one line whatever it quotes.
void error_set(dunlin_error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));
// A macro, so that compilers and analysers see the false.
#define complain(...) (error_set(__VA_ARGS__), false)

// Makes one thing fail, without the library's knowledge: the linker sends its calls here.
//
// A *point* is a moment at which a fault of some kind could strike. Points are numbered in the order they are passed.
#pragma once

#include "base/base.h"

typedef enum {
  HEAP_MEMORY, // each allocation of dunlin, yyjson, PCRE2 and utf8proc
  HOST_MEMORY, // those, and each use of an arena or a buffer, since with other input any may allocate
  GPU_MEMORY,  // each buffer
  DEVICE_LOSS, // before each call that creates, writes, submits or maps
} fault_kind;

enum { MAX_POINTS = 1 << 22 };

// Dawn's null backend and empty shaders take the GPU's place: nothing is computed, and every result is zero.
void inject_hollow_gpu(void);

// Each holds for this thread until inject_stop. The first only notes the call stack of each point, as a hash.
void inject_survey(fault_kind kind, uint64_t stacks[MAX_POINTS]);
// If `lasting`, the points after it fail too.
void inject_fault(fault_kind kind, size_t point, bool lasting);
// Returns how many points were passed.
size_t inject_stop(void);
// Prints where the last fault struck, for addr2line.
void inject_print_stack(void);

// Hands calls from the connections' threads to the engine's thread, and their output back.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/base.h"
#include "dunlin_openai.h"

// It belongs to its connection. Start it as {.call}.
typedef struct job {
  dunlin_call *call; // the engine's thread polls and closes it
  struct job *next;
  atomic_bool abandoned;
  // Under the queue's lock:
  pthread_cond_t changed;
  int status;  // HTTP's; 0 until there is output
  bool events; // the body is server-sent events, and not one JSON object
  dn_buf body; // what has not been read, from `taken` on
  size_t taken;
  bool ended; // the engine's thread has let go of it
} job;

typedef struct {
  pthread_mutex_t lock;
  pthread_cond_t arrived;
  pthread_cond_t flowed; // streams under way all wait here, so that a step wakes them in one call
  job *arrivals;         // newest first
  bool closed;
  dunlin_statistics statistics; // as of the latest turn
  job *running;                 // oldest first; only the engine's thread looks, as at the next
  bool unannounced;             // a stream has new output
} queue;

#define QUEUE_INITIALIZER {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER}

// ---- For a connection's thread ----

// On failure the call is still the caller's.
bool queue_submit(queue *q, job *j);
// Waits a little. True: there is body to read, or there will be no more.
bool job_wait(queue *q, job *j);
// After a true job_wait, 0 means the end.
size_t job_read(queue *q, job *j, char *to, size_t capacity);
// Cancels a submitted job if it still runs, and frees what it holds.
void job_finish(queue *q, job *j);
dunlin_statistics queue_statistics(queue *q);

// ---- For the engine's thread ----

// Advances every job, then waits a little for the GPU or for a new job. False: the GPU has failed.
bool queue_turn(queue *q, dunlin_engine *engine, dunlin_error *err);
// Ends every job with a 503 that gives this reason, and takes no more.
void queue_close(queue *q, const char *reason);

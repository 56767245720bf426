#include "queue.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
  WAIT_MS = 50,         // how late a signal or a client's hanging up may be noticed
  OUTPUTS_PER_TURN = 64 // of one job
};

static void wait_briefly(queue *q, pthread_cond_t *condition) {
  struct timespec until;
  (void)timespec_get(&until, TIME_UTC);
  long nanoseconds = until.tv_nsec + WAIT_MS * 1000000L;
  until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
  pthread_cond_timedwait(condition, &q->lock, &until);
}

// ---- For a connection's thread ----

bool queue_submit(queue *q, job *j) {
  pthread_mutex_lock(&q->lock);
  bool taken = !q->closed && pthread_cond_init(&j->changed, NULL) == 0;
  if (taken) {
    j->next = q->arrivals;
    q->arrivals = j;
    pthread_cond_signal(&q->arrived);
  }
  pthread_mutex_unlock(&q->lock);
  return taken;
}

bool job_wait(queue *q, job *j) {
  pthread_mutex_lock(&q->lock);
  if (!j->body.size && !j->ended) wait_briefly(q, j->events ? &q->flowed : &j->changed);
  bool ready = j->body.size || j->ended;
  pthread_mutex_unlock(&q->lock);
  return ready;
}

size_t job_read(queue *q, job *j, char *to, size_t capacity) {
  pthread_mutex_lock(&q->lock);
  size_t size = DN_MIN(j->body.size - j->taken, capacity);
  if (size) memcpy(to, j->body.data + j->taken, size);
  if ((j->taken += size) == j->body.size) j->body.size = j->taken = 0;
  pthread_mutex_unlock(&q->lock);
  return size;
}

void job_finish(queue *q, job *j) {
  j->abandoned = true;
  pthread_mutex_lock(&q->lock);
  while (!j->ended) pthread_cond_wait(&j->changed, &q->lock);
  pthread_mutex_unlock(&q->lock);
  pthread_cond_destroy(&j->changed);
  dn_buf_free(&j->body);
}

dunlin_statistics queue_statistics(queue *q) {
  pthread_mutex_lock(&q->lock);
  dunlin_statistics statistics = q->statistics;
  pthread_mutex_unlock(&q->lock);
  return statistics;
}

// ---- For the engine's thread ----

// Adds an output to the body. After any but a chunk, the job may be freed at once.
static void deliver(queue *q, job *j, const dunlin_output *output) {
  bool done = output->kind == DUNLIN_OUTPUT_DONE;
  pthread_mutex_lock(&q->lock);
  bool flowing = j->events;
  if (!j->status) {
    j->status = output->http_status;
    j->events = output->kind == DUNLIN_OUTPUT_CHUNK;
  }
  if (j->events) dn_buf_add(&j->body, "data: ", 6);
  dn_buf_add(&j->body, done ? "[DONE]" : output->json, done ? 6 : output->size);
  if (j->events) dn_buf_add(&j->body, "\n\n", 2);
  if (j->body.failed) j->abandoned = true;
  if (output->kind != DUNLIN_OUTPUT_CHUNK) {
    dunlin_call_close(j->call); // `output` lies in it
    j->ended = true;
  }
  if (!flowing || j->ended) pthread_cond_signal(&j->changed);
  pthread_mutex_unlock(&q->lock);
  q->unannounced |= flowing;
}

static void announce(queue *q) {
  if (q->unannounced) pthread_cond_broadcast(&q->flowed);
  q->unannounced = false;
}

static void cut_off(queue *q, job *j, const char *reason) {
  char *json = dunlin_error_json(503, NULL, reason);
  deliver(q, j, &(dunlin_output){DUNLIN_OUTPUT_ERROR, 503, .json = json, .size = json ? strlen(json) : 0});
  free(json);
}

// The kind of the job's latest output.
static dunlin_output_kind advance(queue *q, job *j) {
  if (j->abandoned) return cut_off(q, j, "the request was cancelled"), DUNLIN_OUTPUT_ERROR;
  dunlin_output output = {DUNLIN_OUTPUT_CHUNK};
  for (int i = 0; i < OUTPUTS_PER_TURN && output.kind == DUNLIN_OUTPUT_CHUNK; i++)
    if (dunlin_call_poll(j->call, &output)) deliver(q, j, &output);
  return output.kind;
}

// Call it under the lock.
static void take_arrivals(queue *q) {
  job **end = &q->running;
  while (*end) end = &(*end)->next;
  for (job *j; (j = q->arrivals);) {
    q->arrivals = j->next;
    j->next = *end;
    *end = j;
  }
}

bool queue_turn(queue *q, dunlin_engine *engine, dunlin_error *err) {
  pthread_mutex_lock(&q->lock);
  dunlin_engine_statistics(engine, &q->statistics);
  if (!q->running && !q->arrivals) wait_briefly(q, &q->arrived);
  take_arrivals(q);
  pthread_mutex_unlock(&q->lock);

  bool busy = false; // a job has more output ready
  for (job **link = &q->running, *j; (j = *link);) {
    job *next = j->next;
    dunlin_output_kind kind = advance(q, j);
    busy |= kind == DUNLIN_OUTPUT_CHUNK;
    if (kind == DUNLIN_OUTPUT_NONE || kind == DUNLIN_OUTPUT_CHUNK)
      link = &j->next;
    else
      *link = next;
  }
  announce(q);
  return dunlin_engine_wait(engine, busy ? 0 : WAIT_MS / 1000.0, err);
}

void queue_close(queue *q, const char *reason) {
  pthread_mutex_lock(&q->lock);
  q->closed = true;
  take_arrivals(q);
  pthread_mutex_unlock(&q->lock);
  for (job *j; (j = q->running);) {
    q->running = j->next;
    cut_off(q, j, reason);
  }
  announce(q);
}

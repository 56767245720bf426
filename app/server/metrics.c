#include "metrics.h"

// In seconds. The last bucket has no bound.
static const double bounds[BUCKETS - 1] = {0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120};

void observe(histogram *h, double seconds) {
  size_t bucket = 0;
  while (bucket < BUCKETS - 1 && seconds > bounds[bucket]) bucket++;
  h->counts[bucket]++;
  h->microseconds += (unsigned long long)(seconds * 1e6);
}

static void write_head(dn_buf *to, const char *name, const char *type, const char *help) {
  dn_buf_printf(to, "# HELP dunlin_%s %s.\n# TYPE dunlin_%s %s\n", name, help, name, type);
}

static void write_histogram(dn_buf *to, const char *name, const char *help, const histogram *h) {
  write_head(to, name, "histogram", help);
  unsigned long long count = 0;
  for (size_t i = 0; i < BUCKETS - 1; i++)
    dn_buf_printf(to, "dunlin_%s_bucket{le=\"%g\"} %llu\n", name, bounds[i], count += h->counts[i]);
  count += h->counts[BUCKETS - 1];
  dn_buf_printf(to, "dunlin_%s_bucket{le=\"+Inf\"} %llu\ndunlin_%s_count %llu\ndunlin_%s_sum %.6f\n", name, count, name,
                count, name, (double)h->microseconds / 1e6);
}

void write_metrics(dn_buf *to, const metrics *m, const dunlin_statistics *e) {
  const struct {
    const char *name, *type, *help;
    unsigned long long value;
  } rows[] = {
      {"connections", "gauge", "Open connections", m->connections},
      {"requests", "gauge", "Open requests for completions or embeddings", m->calls},
      {"sequences_running", "gauge", "Sequences in the batch", e->running},
      {"sequences_waiting", "gauge", "Sequences that wait for a place or for pages", e->waiting},
      {"kv_pages", "gauge", "Pages in the KV cache", e->pages},
      {"kv_pages_used", "gauge", "Pages of running sequences", e->pages_used},
      {"kv_pages_cached", "gauge", "Pages kept for later prompts", e->pages_cached},
      {"steps_total", "counter", "Steps of the engine", e->steps},
      {"prompt_tokens_total", "counter", "Prompt tokens", e->prompt_tokens},
      {"cached_tokens_total", "counter", "Prompt tokens found in the KV cache", e->cached_tokens},
      {"computed_tokens_total", "counter", "Tokens that went through the model", e->computed_tokens},
      {"generated_tokens_total", "counter", "Reply tokens", e->generated_tokens},
      {"preemptions_total", "counter", "Times that a sequence gave up its pages", e->preemptions},
      {"drafted_tokens_total", "counter", "Guessed tokens that were checked", e->drafted},
      {"accepted_tokens_total", "counter", "Guessed tokens that were right", e->accepted},
  };
  for (size_t i = 0; i < DN_COUNT(rows); i++) {
    write_head(to, rows[i].name, rows[i].type, rows[i].help);
    dn_buf_printf(to, "dunlin_%s %llu\n", rows[i].name, rows[i].value);
  }
  write_head(to, "responses_total", "counter", "Responses by status; 499 is a client that hung up");
  for (size_t status = 0; status < DN_COUNT(m->responses); status++)
    if (m->responses[status])
      dn_buf_printf(to, "dunlin_responses_total{status=\"%zu\"} %llu\n", status, m->responses[status]);
  write_histogram(to, "first_token_seconds", "From a streamed request to its first chunk", &m->first_output);
  write_histogram(to, "request_seconds", "From a request to the end of its reply", &m->duration);
}

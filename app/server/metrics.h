// What /metrics reports, in Prometheus's text format. Any thread may count.
#pragma once

#include <stdatomic.h>

#include "base/base.h"
#include "dunlin.h"

enum { BUCKETS = 12, STATUS_HUNG_UP = 499 };

typedef struct {
  atomic_ullong counts[BUCKETS], microseconds;
} histogram;

typedef struct {
  atomic_ullong responses[600];   // by status
  atomic_uint connections, calls; // open now
  histogram first_output, duration;
} metrics;

void observe(histogram *h, double seconds);
void write_metrics(dn_buf *to, const metrics *m, const dunlin_statistics *engine);

#include "model/pools.h"

// Checkpoints may always take the first of these many bytes, and stop at the second.
#define SMALL_BUDGET (64ULL << 20)
#define LARGE_BUDGET (1ULL << 30)

// A sequence needs the window before the page of its last known token, that page and the next. The rest of its run
// comes out of the chunk. The spare windows keep where earlier prompts ended.
static uint64_t window_pages(uint32_t chunk, uint32_t sequences, uint32_t window) {
  uint64_t each = DN_CEIL_DIV(window, DN_PAGE_TOKENS) + 2, spare = 1 + sequences / 2;
  return (sequences + spare) * each + DN_CEIL_DIV(chunk, DN_PAGE_TOKENS);
}

// Two for each conversation, for the ends of its prompt and its reply, and a few for shared starts and for turnover.
static uint64_t checkpoints(uint32_t sequences, uint64_t state_bytes) {
  uint64_t wanted = DN_MIN(2ULL * sequences + 3, DN_CEIL_DIV(LARGE_BUDGET, state_bytes));
  return DN_MAX(wanted, SMALL_BUDGET / state_bytes);
}

dn_pools dn_size_pools(uint32_t context, uint32_t chunk, uint32_t sequences, uint32_t window, uint64_t state_bytes) {
  uint32_t pages = DN_CEIL_DIV(context, DN_PAGE_TOKENS); // each can have one of either
  return (dn_pools){
      window ? (uint32_t)DN_MIN(window_pages(chunk, sequences, window), pages) : 0,
      state_bytes ? sequences + (uint32_t)DN_MIN(checkpoints(sequences, state_bytes), pages) : 0,
  };
}

// The KV cache's pages: who uses each, and which tokens the others still hold.
//
// A page's keys and values depend on every token before it, so *published* pages form a tree in which each path spells
// the start of a sequence. Whoever uses a page uses its ancestors too, and lets go of them last. Idle pages are taken
// again in the order that they fell idle, so the tree loses only leaves.
#pragma once

#include "ops/step.h"

typedef struct dn_page {
  uint32_t users;
  uint32_t count, ids[DN_PAGE_TOKENS]; // zero unless it is published
  struct dn_page *parent, *child, *sibling;
  struct dn_page *staler, *fresher; // while it is idle
} dn_page;

typedef struct {
  dn_page *all;
  dn_page *roots; // [2]: of the trees for LongRoPE's regimes
  dn_page *queue; // joins the ends of the ring of idle pages
  uint32_t count, idle;
  uint32_t cached; // idle and published
} dn_pages;

bool dn_pages_create(dn_pages *pages, dn_arena *arena, uint32_t count);
// Forgets what the pages hold. None may be in use.
void dn_pages_clear(dn_pages *pages);

static inline uint32_t dn_page_number(const dn_pages *pages, const dn_page *page) {
  return (uint32_t)(page - pages->all);
}

void dn_page_hold(dn_pages *pages, dn_page *page);
void dn_page_drop(dn_pages *pages, dn_page *page);
// Holds an idle leaf and withdraws it from the tree, for the caller to write. NULL asks for the stalest.
dn_page *dn_page_take(dn_pages *pages, dn_page *page);
// Declares what a page in use holds. Nobody may write it from then on.
void dn_page_publish(dn_page *page, dn_page *parent, const uint32_t *ids, uint32_t count);

// How many of their first `count` ids two sequences share.
size_t dn_common_start(const uint32_t *a, const uint32_t *b, size_t count);
// A child that starts with these ids, or NULL.
dn_page *dn_page_find(const dn_page *parent, const uint32_t *ids, uint32_t count);
// The idle leaf among the children that shares the longest start with these ids, or NULL; and that start's length.
dn_page *dn_page_find_leaf(const dn_page *parent, const uint32_t *ids, uint32_t count, uint32_t *common);

// A pool whose items hang on KV pages, at most one on each: the pages of the layers that slide, or checkpoints of the
// layers that recur. There are fewer items than pages, so a page that gets one may take it from another.
//
// Nobody holds an item. Each step names those that it uses, and any other may go: first the ones that nobody asked to
// keep, then the kept ones, the stalest first. Steps run in order, so those in flight have read an item by then.
#pragma once

#include "base/base.h"

#define DN_NO_ITEM UINT32_MAX

typedef struct {
  uint32_t page;       // or DN_NO_ITEM
  uint64_t used, kept; // in which step last; zero for never
} dn_item;

typedef struct {
  dn_item *items;
  uint32_t count;
  uint32_t *item_of; // [page], or DN_NO_ITEM
  uint64_t step;     // the caller counts them
} dn_annex;

bool dn_annex_create(dn_annex *annex, dn_arena *arena, uint32_t count, uint32_t pages);

static inline bool dn_annex_has(const dn_annex *annex, uint32_t page) { return annex->item_of[page] != DN_NO_ITEM; }
// Gives a page an item for this step to write, unless it has one. DN_NO_ITEM: the step uses them all.
uint32_t dn_annex_attach(dn_annex *annex, uint32_t page);

// These do nothing for a page that has no item.
void dn_annex_use(dn_annex *annex, uint32_t page);
void dn_annex_keep(dn_annex *annex, uint32_t page);
void dn_annex_detach(dn_annex *annex, uint32_t page);
// Hands the item to a page of the same tokens, if that has none.
void dn_annex_hand_over(dn_annex *annex, uint32_t page, uint32_t twin);

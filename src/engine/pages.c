#include "engine/pages.h"

#include <string.h>

static void enqueue_after(dn_page *staler, dn_page *page) {
  page->staler = staler;
  page->fresher = staler->fresher;
  staler->fresher = page->fresher->staler = page;
}

bool dn_pages_create(dn_pages *pages, dn_arena *arena, uint32_t count) {
  dn_page *all = dn_arena_alloc(arena, count + 3, sizeof *all);
  if (!all) return false;
  *pages = (dn_pages){all, all + count, all + count + 2, count};
  dn_pages_clear(pages);
  return true;
}

void dn_pages_clear(dn_pages *pages) {
  memset(pages->all, 0, (pages->count + 3) * sizeof *pages->all);
  pages->queue->staler = pages->queue->fresher = pages->queue;
  for (uint32_t i = 0; i < pages->count; i++) enqueue_after(pages->queue->staler, &pages->all[i]);
  pages->idle = pages->count;
  pages->cached = 0;
}

void dn_page_hold(dn_pages *pages, dn_page *page) {
  if (page->users++) return;
  page->staler->fresher = page->fresher;
  page->fresher->staler = page->staler;
  pages->idle--;
  pages->cached -= page->count != 0;
}

void dn_page_drop(dn_pages *pages, dn_page *page) {
  if (--page->users) return;
  enqueue_after(page->count ? pages->queue->staler : pages->queue, page); // blank pages go first
  pages->idle++;
  pages->cached += page->count != 0;
}

dn_page *dn_page_take(dn_pages *pages, dn_page *page) {
  if (!page) page = pages->queue->fresher;
  dn_page_hold(pages, page);
  if (!page->count) return page;
  dn_page **link = &page->parent->child;
  while (*link != page) link = &(*link)->sibling;
  *link = page->sibling;
  page->count = 0;
  return page;
}

void dn_page_publish(dn_page *page, dn_page *parent, const uint32_t *ids, uint32_t count) {
  memcpy(page->ids, ids, count * sizeof *ids);
  page->count = count;
  page->parent = parent;
  page->sibling = parent->child;
  parent->child = page;
}

size_t dn_common_start(const uint32_t *a, const uint32_t *b, size_t count) {
  size_t i = 0;
  while (i < count && a[i] == b[i]) i++;
  return i;
}

static uint32_t common_start(const dn_page *page, const uint32_t *ids, uint32_t count) {
  return (uint32_t)dn_common_start(page->ids, ids, DN_MIN(count, page->count));
}

dn_page *dn_page_find(const dn_page *parent, const uint32_t *ids, uint32_t count) {
  dn_page *page = parent->child;
  while (page && common_start(page, ids, count) < count) page = page->sibling;
  return page;
}

dn_page *dn_page_find_leaf(const dn_page *parent, const uint32_t *ids, uint32_t count, uint32_t *common) {
  dn_page *best = NULL;
  *common = 0;
  for (dn_page *page = parent->child; page; page = page->sibling) {
    uint32_t length = page->users || page->child ? 0 : common_start(page, ids, count);
    if (length <= *common) continue;
    best = page;
    *common = length;
  }
  return best;
}

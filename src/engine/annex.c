#include "engine/annex.h"

bool dn_annex_create(dn_annex *annex, dn_arena *arena, uint32_t count, uint32_t pages) {
  *annex = (dn_annex){dn_arena_alloc(arena, count + 1, sizeof(dn_item)), count,
                      dn_arena_alloc(arena, pages, sizeof(uint32_t)), 1};
  if (!annex->items || !annex->item_of) return false;
  for (uint32_t i = 0; i < count; i++) annex->items[i].page = DN_NO_ITEM;
  for (uint32_t i = 0; i < pages; i++) annex->item_of[i] = DN_NO_ITEM;
  return true;
}

static dn_item *item_at(const dn_annex *annex, uint32_t page) {
  return dn_annex_has(annex, page) ? annex->items + annex->item_of[page] : NULL;
}

static bool goes_before(const dn_item *a, const dn_item *b) {
  return a->kept == b->kept ? a->used < b->used : a->kept < b->kept;
}

uint32_t dn_annex_attach(dn_annex *annex, uint32_t page) {
  if (dn_annex_has(annex, page)) return annex->item_of[page];
  dn_item *first = NULL;
  for (dn_item *item = annex->items; item < annex->items + annex->count; item++)
    if (item->used != annex->step && (!first || goes_before(item, first))) first = item;
  if (!first) return DN_NO_ITEM;
  if (first->page != DN_NO_ITEM) dn_annex_detach(annex, first->page);
  *first = (dn_item){page, annex->step};
  return annex->item_of[page] = (uint32_t)(first - annex->items);
}

void dn_annex_use(dn_annex *annex, uint32_t page) {
  dn_item *item = item_at(annex, page);
  if (item) *item = (dn_item){page, annex->step, item->kept ? annex->step : 0};
}

void dn_annex_keep(dn_annex *annex, uint32_t page) {
  dn_item *item = item_at(annex, page);
  if (item) item->kept = annex->step;
}

void dn_annex_detach(dn_annex *annex, uint32_t page) {
  dn_item *item = item_at(annex, page);
  if (item) *item = (dn_item){DN_NO_ITEM};
  annex->item_of[page] = DN_NO_ITEM;
}

void dn_annex_hand_over(dn_annex *annex, uint32_t page, uint32_t twin) {
  dn_item *item = item_at(annex, page);
  if (!item || dn_annex_has(annex, twin)) return;
  item->page = twin;
  annex->item_of[twin] = annex->item_of[page];
  annex->item_of[page] = DN_NO_ITEM;
}

#include "ops/upload.h"

#include <string.h>

enum { PIECE_BYTES = 16 << 20, PANEL = 16 };

// Mirrors `Piece` in kernels/weights/source.wgsl.
typedef struct {
  uint32_t rows, first_panel, panel_step, head_size, half_rotary, length_slot, unused[2];
} piece_header;

typedef struct {
  piece_header header;
  dn_range range;
  uint32_t workgroups;
} piece;

dn_nbits_row dn_nbits_row_of(const dn_matrix *matrix) {
  dn_nbits n = matrix->nbits;
  uint32_t blocks = DN_CEIL_DIV(matrix->cols, n.block), scales_at = n.block / 8 * n.bits * blocks;
  uint32_t zeros_at = scales_at + DN_ROUND_UP(blocks * n.scale_bytes, 4);
  return (dn_nbits_row){scales_at, zeros_at, zeros_at + n.zero_points * DN_CEIL_DIV(blocks * n.bits, 32) * 4};
}

void dn_upload_start(dn_uploader *uploader, dn_ops *ops) { dn_upload_start_small(uploader, ops, PIECE_BYTES); }

void dn_upload_start_small(dn_uploader *uploader, dn_ops *ops, uint64_t bytes) {
  *uploader = (dn_uploader){{ops}, .piece_bytes = (size_t)DN_MIN(bytes, PIECE_BYTES)};
  if (!ops->gpu) return;
  uint64_t size = sizeof(piece_header) + uploader->piece_bytes + 16; // repacking can read a word past the data
  for (size_t i = 0; i < DN_UPLOAD_BUFFERS; i++) uploader->staging[i] = dn_gpu_buffer(ops->gpu, DN_BUFFER_UPLOAD, size);
  uploader->piece = dn_gpu_buffer(ops->gpu, DN_BUFFER_STORAGE, size);
  uploader->ignored_lengths = dn_gpu_buffer(ops->gpu, DN_BUFFER_STORAGE, 16);
}

static void plan_repack(dn_uploader *uploader, const dn_upload *upload, uint32_t first_row) {
  dn_plan *plan = &uploader->plan;
  dn_type from = upload->source.type, to = upload->matrix->type;
  dn_plan_shard(plan, upload->matrix, first_row);
  if (upload->matrix->nbits.bits) {
    dn_nbits_row row = dn_nbits_row_of(upload->matrix);
    dn_plan_set(plan, "SOURCE_BYTES=%u SCALES_AT=%u ZEROS_AT=%u QUANTIZING=0", row.bytes, row.scales_at, row.zeros_at);
  } else {
    dn_plan_set(plan, "SOURCE_BLOCK=%u SOURCE_BYTES=%u QUANTIZING=%d CODING=%s", dn_types[from].block,
                dn_types[from].bytes, from != to, to == DN_Q4_0 ? "q4" : "q8");
  }
  dn_plan_bind(plan, "row_lengths", upload->row_lengths.buffer ? upload->row_lengths : uploader->ignored_lengths);
}

void dn_upload_add(dn_uploader *uploader, const dn_upload *upload) {
  dn_plan *plan = &uploader->plan;
  const dn_tensor *source = &upload->source;
  const dn_matrix *matrix = upload->matrix;
  // A vector's "rows" are its values.
  uint32_t rows = matrix ? source->rows : source->rows * source->cols, step = upload->alternate ? 2 : 1;
  uint64_t row_bytes = matrix ? dn_row_bytes(source) : dn_types[source->type].bytes;
  if (matrix && matrix->nbits.bits) row_bytes = dn_nbits_row_of(matrix).bytes;
  uint32_t granule = DN_MAX(upload->head_size, PANEL);
  uint32_t most = (uint32_t)DN_MIN(uploader->piece_bytes / row_bytes, PANEL * DN_MAX_WORKGROUPS) / granule * granule;
  if (!most)
    dn_error_set(dn_ops_failure(plan->ops), DUNLIN_ERROR_UNSUPPORTED, "a matrix of %u columns is too wide",
                 source->cols);

  for (uint32_t row = 0, count; row < rows && dn_ops_check(plan->ops, NULL); row += count) {
    uint32_t to = upload->first_row + row * step, in_shard = matrix ? to % matrix->shard_rows : to;
    count = DN_MIN(most, rows - row);
    if (matrix) count = DN_MIN(count, DN_ROUND_UP((matrix->shard_rows - in_shard) / step, PANEL));
    piece p = {{count, in_shard / PANEL, step, upload->head_size, upload->half_rotary, upload->length_slot},
               {source->file, source->offset + row * row_bytes, (size_t)(count * row_bytes)},
               DN_CEIL_DIV(count, matrix ? PANEL : 64)};
    dn_buf_add(&uploader->pieces, &p, sizeof p);
    if (uploader->pieces.failed) (void)dn_out_of_memory(dn_ops_failure(plan->ops));
    uploader->bytes += p.range.size;

    dn_plan_set(plan, "SOURCE=%s", dn_format_name(source->type));
    dn_plan_bind(plan, "piece", uploader->piece);
    dn_plan_bind(plan, "vector", upload->vector);
    if (matrix) plan_repack(uploader, upload, to);
    dn_plan_add(plan, matrix ? "weights/repack.wgsl" : "weights/widen.wgsl", (dn_launch){"upload"});
  }
}

static const piece *next_piece(const dn_uploader *uploader) {
  return (const piece *)(const void *)uploader->pieces.data + uploader->next;
}

bool dn_upload_peek(const dn_uploader *uploader, size_t ahead, dn_range *range) {
  if (uploader->next + ahead >= dn_plan_size(&uploader->plan)) return false;
  *range = next_piece(uploader)[ahead].range;
  return true;
}

void *dn_upload_next(dn_uploader *uploader, dn_range *range) {
  if (uploader->next == dn_plan_size(&uploader->plan)) return NULL;
  char *mapped = dn_gpu_mapped(uploader->staging[uploader->next % DN_UPLOAD_BUFFERS].buffer);
  if (!mapped || !dn_gpu_compiled(dn_plan_at(&uploader->plan, uploader->next)->pipeline)) return NULL;
  memcpy(mapped, &next_piece(uploader)->header, sizeof(piece_header));
  *range = next_piece(uploader)->range;
  return mapped + sizeof(piece_header);
}

void dn_upload_commit(dn_uploader *uploader) {
  dn_gpu *gpu = uploader->plan.ops->gpu;
  const piece *p = next_piece(uploader);
  const dn_dispatch *dispatch = dn_plan_at(&uploader->plan, uploader->next);
  dn_slice staging = uploader->staging[uploader->next++ % DN_UPLOAD_BUFFERS];
  dn_gpu_unmap(staging.buffer);
  dn_gpu_copy(gpu, uploader->piece, staging, sizeof(piece_header) + DN_ROUND_UP(p->range.size, 4));
  dn_gpu_dispatch(gpu, dispatch->pipeline, dispatch->group, (uint32_t[]){p->workgroups, 1, 1});
  dn_gpu_submit(gpu);
  dn_gpu_map(gpu, staging.buffer);
  uploader->bytes_done += p->range.size;
}

bool dn_upload_done(const dn_uploader *uploader) {
  bool done = uploader->next == dn_plan_size(&uploader->plan);
  for (size_t i = 0; i < DN_UPLOAD_BUFFERS; i++) done &= dn_gpu_mapped(uploader->staging[i].buffer) != NULL;
  return done;
}

void dn_upload_end(dn_uploader *uploader) {
  for (size_t i = 0; i < DN_UPLOAD_BUFFERS; i++) dn_gpu_discard(uploader->staging[i].buffer);
  dn_gpu_discard(uploader->piece.buffer);
  dn_plan_free(&uploader->plan);
  dn_buf_free(&uploader->pieces);
  *uploader = (dn_uploader){0};
}

// An upload is cut into *pieces*, each of which one dispatch repacks. A *batch* is as many pieces as one staging buffer
// takes: their headers, then the bytes of the *reads* that they need, which are ranges of files.
#include "ops/upload.h"

#include <string.h>

enum { LARGEST_BATCH = 64 << 20, BATCH_PIECES = 256, PANEL = 16 };
enum { RECENT = 6 }; // how far back a piece looks for a read or a dispatch to share: an expert's matrices and biases

// Mirrors `Piece` in kernels/weights/source.wgsl.
typedef struct {
  uint32_t starts[DN_PART_COUNT], rows, row_steps[DN_PART_COUNT], column_step;
  uint32_t group, period, phase, head_size, half_rotary;
  uint32_t first_block, end_block, first_row, panel_step, length_slot;
  float length_factor, addend;
  uint32_t number, sign_bit, padding[2];
} piece_header;

enum { HEADERS_BYTES = BATCH_PIECES * sizeof(piece_header) };

typedef struct {
  dn_range range;
  size_t pieces_end; // if it ends a batch, the number of the next one's first piece; else zero
  uint32_t at;       // in its batch's data, once it has been committed
} file_read;

typedef struct {
  piece_header header;         // whose `starts` count from those of...
  size_t reads[DN_PART_COUNT]; // ...these
  size_t dispatch;
  uint32_t workgroups;
} piece;

// What tells repacking dispatches apart.
typedef struct {
  dn_slice to, row_lengths;
  dn_type source;
  bool apart;
} target;

static file_read *reads_of(const dn_uploader *u) { return (file_read *)(void *)u->reads.data; }
static size_t read_count(const dn_uploader *u) { return u->reads.size / sizeof(file_read); }
static size_t piece_count(const dn_uploader *u) { return u->pieces.size / sizeof(piece); }

uint64_t dn_upload_batch_for(const dn_tensor *tensor) {
  uint64_t block = 32ULL * tensor->column_step * dn_types[tensor->type].bytes;
  return DN_MIN(DN_MAX(block, DN_UPLOAD_BATCH), LARGEST_BATCH);
}

void dn_upload_start(dn_uploader *uploader, dn_ops *ops, uint64_t batch_bytes) {
  *uploader = (dn_uploader){{ops}, .batch_bytes = (size_t)batch_bytes};
  if (!ops->gpu) return;
  uint64_t data = DN_ROUND_UP(uploader->batch_bytes, 16) + 16; // repacking can read a word past its bytes
  for (size_t i = 0; i < DN_UPLOAD_BUFFERS; i++)
    uploader->staging[i] = dn_gpu_buffer(ops->gpu, DN_BUFFER_UPLOAD, HEADERS_BYTES + data);
  uploader->piece = dn_gpu_buffer(ops->gpu, DN_BUFFER_STORAGE, sizeof(piece_header) + data);
  uploader->ignored_lengths = dn_gpu_buffer(ops->gpu, DN_BUFFER_STORAGE, 16);
  uploader->damaged = dn_gpu_buffer(ops->gpu, DN_BUFFER_STORAGE, sizeof(uint32_t));
  uploader->verdict = dn_gpu_buffer(ops->gpu, DN_BUFFER_READBACK, sizeof(uint32_t));
}

// ---- Listing ----

static bool same_place(dn_slice a, dn_slice b) {
  return a.buffer == b.buffer && a.offset == b.offset && a.size == b.size;
}

// The number of a dispatch that repacks to row `to` of the upload's matrix or vector.
static size_t find_dispatch(dn_uploader *u, const dn_upload *upload, uint32_t to) {
  const dn_matrix *matrix = upload->matrix;
  dn_type from = upload->source.type;
  target wanted = {matrix ? matrix->shards[to / matrix->shard_rows] : upload->vector,
                   upload->row_lengths.buffer ? upload->row_lengths : u->ignored_lengths, from,
                   upload->source.nbits.bits};
  dn_plan *plan = &u->plan;
  size_t count = dn_plan_size(plan);
  for (size_t i = count; i-- > count - DN_MIN(count, RECENT);) {
    const target *t = (const target *)(void *)u->targets.data + i;
    if (same_place(t->to, wanted.to) && same_place(t->row_lengths, wanted.row_lengths) && t->source == from &&
        t->apart == wanted.apart)
      return i;
  }
  if (plan->ops->gpu) dn_buf_add(&u->targets, &wanted, sizeof wanted);
  dn_plan_set(plan, "SOURCE=%s", dn_format_name(from));
  dn_plan_bind(plan, "piece", u->piece);
  dn_plan_bind(plan, "damaged", u->damaged);
  dn_plan_bind(plan, "vector", wanted.to);
  dn_plan_bind(plan, "row_lengths", wanted.row_lengths);
  if (matrix) {
    dn_plan_shard(plan, matrix, to);
    dn_plan_set(plan, "SOURCE_BLOCK=%u SOURCE_BYTES=%u APART=%d QUANTIZING=%d CODING=%s", dn_types[from].block,
                dn_types[from].bytes, wanted.apart, from != matrix->type, matrix->type == DN_Q4_0 ? "q4" : "q8");
  }
  dn_plan_add(plan, matrix ? "weights/repack.wgsl" : "weights/widen.wgsl", (dn_launch){"upload"});
  return count;
}

// A recent read of the batch that `range` starts in or right after, and how many bytes that must grow by.
static file_read *find_read(const dn_uploader *u, dn_range range, size_t *growth) {
  for (size_t count = read_count(u), i = count; i-- > count - DN_MIN(count - u->listing.read, RECENT);) {
    file_read *read = &reads_of(u)[i];
    uint64_t end = read->range.offset + read->range.size;
    if (read->range.file != range.file || range.offset < read->range.offset || range.offset > end) continue;
    *growth = (size_t)(DN_MAX(range.offset + range.size, end) - end);
    return read;
  }
  *growth = range.size;
  return NULL;
}

static void add_piece(dn_uploader *u, piece p, const dn_range *ranges) {
  // Found before any is added, so that the batch grows by no more than this.
  size_t total = 0, growth;
  for (dn_part part = 0; part < DN_PART_COUNT; part++) {
    const file_read *read = ranges[part].size ? find_read(u, ranges[part], &growth) : NULL;
    p.reads[part] = read ? (size_t)(read - reads_of(u)) : SIZE_MAX;
    total += read ? growth : ranges[part].size;
  }
  bool full = u->listing.bytes + total > u->batch_bytes || piece_count(u) - u->listing.piece == BATCH_PIECES;
  if (full) {
    reads_of(u)[read_count(u) - 1].pieces_end = u->listing.piece = piece_count(u);
    u->listing.read = read_count(u);
    u->listing.bytes = 0;
  }
  for (dn_part part = 0; part < DN_PART_COUNT; part++) {
    dn_range range = ranges[part];
    if (!range.size) {
      p.reads[part] = p.reads[DN_CODES];
      continue;
    }
    if (full || p.reads[part] == SIZE_MAX) {
      p.reads[part] = read_count(u);
      dn_buf_add(&u->reads, &(file_read){{range.file, range.offset}}, sizeof(file_read));
      if (u->reads.failed) return;
    }
    dn_range *read = &reads_of(u)[p.reads[part]].range;
    p.header.starts[part] = (uint32_t)(range.offset - read->offset);
    growth = DN_MAX(p.header.starts[part] + range.size, read->size) - read->size;
    read->size += growth;
    u->listing.bytes += growth;
    u->bytes += growth;
  }
  p.header.number = (uint32_t)piece_count(u) + 1;
  dn_buf_add(&u->pieces, &p, sizeof p);
}

static uint64_t stored_row(const piece_header *h, uint32_t row) {
  return (uint64_t)(row / h->group) * h->period + row % h->group;
}

// The ranges that hold the header's rows from `row` on, in its blocks. Returns the sum of their sizes.
static uint64_t locate(const dn_tensor *source, const piece_header *h, uint32_t row, dn_range *ranges) {
  uint64_t first = stored_row(h, row), rows = stored_row(h, row + h->rows - 1) + 1 - first, total = 0;
  uint64_t column = 32ULL * h->first_block, columns = DN_MIN(32ULL * h->end_block, source->cols) - column;
  for (dn_part part = 0; part < DN_PART_COUNT; part++) {
    dn_address at = dn_part_address(source, part);
    uint64_t size = rows * h->row_steps[part];
    if (size && source->column_step) size += (columns - 1) * h->column_step;
    ranges[part] = (dn_range){at.file, at.offset + first * h->row_steps[part] + column * h->column_step, (size_t)size};
    total += size;
  }
  return total;
}

// Lists all rows of the header's blocks.
static void add_rows(dn_uploader *u, const dn_upload *upload, const dn_tensor *source, piece_header h) {
  dn_ops *ops = u->plan.ops;
  const dn_matrix *matrix = upload->matrix;
  uint32_t granule = DN_MAX(upload->head_size, PANEL), most = PANEL * DN_MAX_WORKGROUPS / granule * granule;
  for (uint32_t row = 0; row < source->rows && dn_ops_check(ops, NULL); row += h.rows) {
    uint32_t to = upload->first_row + row * h.panel_step;
    h.first_row = matrix ? to % matrix->shard_rows : to;
    h.phase = row % h.group;
    h.rows = DN_MIN(source->rows - row, most);
    if (matrix) h.rows = DN_MIN(h.rows, DN_ROUND_UP((matrix->shard_rows - h.first_row) / h.panel_step, PANEL));
    dn_range ranges[DN_PART_COUNT];
    for (uint64_t bytes; h.rows && (bytes = locate(source, &h, row, ranges)) > u->batch_bytes;)
      h.rows = (uint32_t)(h.rows * (uint64_t)u->batch_bytes / bytes) / granule * granule;
    if (!h.rows) {
      dn_error_set(dn_ops_failure(ops), DUNLIN_ERROR_UNSUPPORTED,
                   "a matrix of %u rows of %u columns is too large: its least piece passes %zu MiB", source->rows,
                   source->cols, u->batch_bytes >> 20);
      return;
    }
    piece p = {h, .dispatch = find_dispatch(u, upload, to), DN_CEIL_DIV(h.rows, matrix ? PANEL : 64)};
    add_piece(u, p, ranges);
    if (u->reads.failed || u->pieces.failed || u->targets.failed) (void)dn_out_of_memory(dn_ops_failure(ops));
  }
}

void dn_upload_add(dn_uploader *uploader, const dn_upload *upload) {
  dn_tensor source = upload->source;
  if (!upload->matrix) { // a vector's "rows" are its values
    source.rows *= source.cols;
    source.cols = 1;
  }
  uint32_t value_bytes = dn_types[source.type].bytes, blocks = DN_CEIL_DIV(source.cols, 32), share = blocks;
  piece_header h = {.column_step = value_bytes,
                    .group = DN_MAX(source.group, 1),
                    .period = DN_MAX(source.period, 1),
                    .head_size = upload->head_size,
                    .half_rotary = upload->half_rotary,
                    .panel_step = upload->alternate ? 2 : 1,
                    .length_slot = upload->length_slot,
                    .length_factor = 1,
                    .addend = source.plus_one,
                    .sign_bit = source.signed_codes ? 1U << source.nbits.bits >> 1 : 0};
  for (dn_part part = 0; part < DN_PART_COUNT; part++) h.row_steps[part] = (uint32_t)dn_part_bytes(&source, part);
  if (source.column_step) { // it lies in the file column by column, and so is cut that way
    h.row_steps[DN_CODES] = value_bytes;
    h.column_step *= source.column_step;
    share = (uint32_t)DN_MAX(uploader->batch_bytes / 32 / h.column_step, 1);
    uint32_t cuts = DN_CEIL_DIV(blocks, share);
    h.length_factor = (float)cuts;
  }
  for (; h.first_block < blocks; h.first_block = h.end_block) {
    h.end_block = DN_MIN(h.first_block + share, blocks);
    add_rows(uploader, upload, &source, h);
  }
}

// ---- Streaming ----

// If the next read ends a batch, the number of the piece after that batch; else zero.
static size_t batch_end(const dn_uploader *u) {
  return u->next + 1 == read_count(u) ? piece_count(u) : reads_of(u)[u->next].pieces_end;
}

static const piece *piece_at(const dn_uploader *u, size_t i) { return (const piece *)(void *)u->pieces.data + i; }

static dn_slice staging_of(const dn_uploader *u) { return u->staging[u->batches % DN_UPLOAD_BUFFERS]; }

bool dn_upload_peek(const dn_uploader *uploader, size_t ahead, dn_range *range) {
  if (uploader->next + ahead >= read_count(uploader)) return false;
  *range = reads_of(uploader)[uploader->next + ahead].range;
  return true;
}

void *dn_upload_next(dn_uploader *uploader, dn_range *range) {
  char *mapped = dn_upload_peek(uploader, 0, range) ? dn_gpu_mapped(staging_of(uploader).buffer) : NULL;
  if (!mapped) return NULL;
  for (size_t i = uploader->streaming.piece; i < batch_end(uploader); i++)
    if (!dn_gpu_compiled(dn_plan_at(&uploader->plan, piece_at(uploader, i)->dispatch)->pipeline)) return NULL;
  return mapped + HEADERS_BYTES + uploader->streaming.bytes;
}

static void submit_batch(const dn_uploader *u, size_t end) {
  dn_gpu *gpu = u->plan.ops->gpu;
  dn_buffer *staging = staging_of(u).buffer;
  const piece *pieces = piece_at(u, u->streaming.piece);
  size_t count = end - u->streaming.piece;
  for (size_t i = 0; i < count; i++) {
    piece_header header = pieces[i].header;
    for (dn_part part = 0; part < DN_PART_COUNT; part++) header.starts[part] += reads_of(u)[pieces[i].reads[part]].at;
    memcpy((char *)dn_gpu_mapped(staging) + i * sizeof header, &header, sizeof header);
  }
  dn_gpu_unmap(staging);
  dn_gpu_copy(gpu, (dn_slice){u->piece.buffer, sizeof(piece_header)}, (dn_slice){staging, HEADERS_BYTES},
              DN_ROUND_UP(u->streaming.bytes, 4));
  for (size_t i = 0; i < count; i++) {
    const dn_dispatch *dispatch = dn_plan_at(&u->plan, pieces[i].dispatch);
    dn_gpu_copy(gpu, u->piece, (dn_slice){staging, i * sizeof(piece_header)}, sizeof(piece_header));
    dn_gpu_dispatch(gpu, dispatch->pipeline, dispatch->group, (uint32_t[]){pieces[i].workgroups, 1, 1});
  }
  if (end == piece_count(u)) dn_gpu_read(gpu, u->verdict, u->damaged);
  dn_gpu_submit(gpu);
  dn_gpu_map(gpu, staging);
}

void dn_upload_commit(dn_uploader *uploader) {
  size_t end = batch_end(uploader);
  file_read *read = &reads_of(uploader)[uploader->next++];
  read->at = (uint32_t)uploader->streaming.bytes;
  uploader->streaming.bytes += read->range.size;
  uploader->bytes_done += read->range.size;
  if (!end) return;
  submit_batch(uploader, end);
  uploader->batches++;
  uploader->streaming.piece = end;
  uploader->streaming.bytes = 0;
}

bool dn_upload_done(const dn_uploader *uploader) {
  bool done = uploader->next == read_count(uploader);
  for (size_t i = 0; i < DN_UPLOAD_BUFFERS; i++) done &= dn_gpu_mapped(uploader->staging[i].buffer) != NULL;
  return done && (!uploader->next || dn_gpu_mapped(uploader->verdict.buffer));
}

bool dn_upload_sound(const dn_uploader *uploader, dunlin_error *err) {
  const uint32_t *damaged = dn_gpu_mapped(uploader->verdict.buffer);
  if (!damaged || !*damaged) return true;
  const piece *p = piece_at(uploader, *damaged - 1);
  unsigned long long offset = reads_of(uploader)[p->reads[DN_CODES]].range.offset + p->header.starts[DN_CODES];
  return dn_fail(err, DUNLIN_ERROR_FORMAT,
                 "the weights are damaged: of those from byte %llu of their file, one is not finite or far too large",
                 offset);
}

void dn_upload_end(dn_uploader *uploader) {
  for (size_t i = 0; i < DN_UPLOAD_BUFFERS; i++) dn_gpu_discard(uploader->staging[i].buffer);
  dn_gpu_discard(uploader->piece.buffer);
  dn_plan_free(&uploader->plan);
  dn_buf_free(&uploader->reads);
  dn_buf_free(&uploader->pieces);
  dn_buf_free(&uploader->targets);
  *uploader = (dn_uploader){0};
}

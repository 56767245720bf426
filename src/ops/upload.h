// Streams tensors to the GPU a batch at a time and repacks them there, so host memory stays flat.
//
// List the tensors; then, until dn_upload_done, take a range with dn_upload_next, fill it and commit it. Tensors that
// are listed in a row and touch or overlap in their file share a range, and small ones share a batch.
#pragma once

#include "format/description.h"
#include "ops/matrix.h"

typedef struct {
  dn_tensor source;
  const dn_matrix *matrix;         // where it goes: see dn_matrix_for
  dn_slice vector;                 // or where it goes as f32, if it is a vector
  uint32_t first_row;              // there; in a matrix, a multiple of 16
  bool alternate;                  // it takes every second panel of 16 rows
  uint32_t head_size, half_rotary; // if not zero, rows i and i + half_rotary of each head become neighbours
  dn_slice row_lengths;            // optional: receives the greatest squared length of a row...
  uint32_t length_slot;            // ...as this f32
} dn_upload;

enum { DN_UPLOAD_BUFFERS = 3, DN_UPLOAD_BATCH = 16 << 20 };

typedef struct {
  dn_plan plan;                  // the repacking dispatches, each of which can serve many pieces
  dn_buf reads, pieces, targets; // see upload.c; a target for each dispatch
  size_t batch_bytes;            // the most that a batch may read
  // Where the batch that is being listed starts, and its bytes so far; and the same of the one that is being filled.
  struct {
    size_t read, piece, bytes;
  } listing;
  struct {
    size_t piece, bytes;
  } streaming;
  size_t next, batches; // reads and batches that have been committed
  uint64_t bytes, bytes_done;
  dn_slice staging[DN_UPLOAD_BUFFERS], piece, ignored_lengths;
  dn_slice damaged, verdict; // see kernels/weights/source.wgsl; and its readback
} dn_uploader;

// DN_UPLOAD_BATCH, or more if the tensor lies column by column and 32 of those need it.
uint64_t dn_upload_batch_for(const dn_tensor *tensor);
// Each of its buffers holds a batch.
void dn_upload_start(dn_uploader *uploader, dn_ops *ops, uint64_t batch_bytes);
void dn_upload_add(dn_uploader *uploader, const dn_upload *upload);
// The range that many after the next, for a host that reads ahead. False past the last.
bool dn_upload_peek(const dn_uploader *uploader, size_t ahead, dn_range *range);
// Where to put the bytes of `range`, or NULL if the GPU must finish something first.
void *dn_upload_next(dn_uploader *uploader, dn_range *range);
void dn_upload_commit(dn_uploader *uploader);
// Whether every range has been committed and the GPU is done with them all.
bool dn_upload_done(const dn_uploader *uploader);
// Once it is done: whether every value was finite, and small enough to be a weight.
bool dn_upload_sound(const dn_uploader *uploader, dunlin_error *err);
void dn_upload_end(dn_uploader *uploader);

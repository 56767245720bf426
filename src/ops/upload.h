// Streams tensors to the GPU a piece at a time and repacks them there, so host memory stays flat.
//
// List the tensors; then, until dn_upload_done, take a piece with dn_upload_next, fill it and commit it.
#pragma once

#include "format/description.h"
#include "ops/matrix.h"

typedef struct {
  dn_tensor source;
  const dn_matrix *matrix;         // where it goes. Its type is the source's, or Q4_0 or Q8_0 for a source of floats
  dn_slice vector;                 // or where it goes as f32, if it is a vector
  uint32_t first_row;              // there; a multiple of 16
  bool alternate;                  // it takes every second panel
  uint32_t head_size, half_rotary; // if not zero, rows i and i + half_rotary of each head become neighbours
  dn_slice row_lengths;            // optional: receives the greatest squared length of a row...
  uint32_t length_slot;            // ...as this f32
} dn_upload;

// A row of the source of an nbits matrix: its codes, then these, each from a multiple of four bytes.
typedef struct {
  uint32_t scales_at, zeros_at, bytes;
} dn_nbits_row;

dn_nbits_row dn_nbits_row_of(const dn_matrix *matrix);

enum { DN_UPLOAD_BUFFERS = 3 };

typedef struct {
  dn_plan plan; // a dispatch for each piece
  dn_buf pieces;
  size_t next, piece_bytes;
  uint64_t bytes, bytes_done;
  dn_slice staging[DN_UPLOAD_BUFFERS], piece, ignored_lengths;
} dn_uploader;

void dn_upload_start(dn_uploader *uploader, dn_ops *ops);
// The same with smaller buffers, where `bytes` are enough for a piece.
void dn_upload_start_small(dn_uploader *uploader, dn_ops *ops, uint64_t bytes);
void dn_upload_add(dn_uploader *uploader, const dn_upload *upload);
// The range of the piece that many after the next, for a host that reads ahead. False past the last.
bool dn_upload_peek(const dn_uploader *uploader, size_t ahead, dn_range *range);
// Where to put the bytes of `range`, or NULL if the GPU must finish something first.
void *dn_upload_next(dn_uploader *uploader, dn_range *range);
void dn_upload_commit(dn_uploader *uploader);
// Whether every piece has been committed and the GPU is done with them all.
bool dn_upload_done(const dn_uploader *uploader);
void dn_upload_end(dn_uploader *uploader);

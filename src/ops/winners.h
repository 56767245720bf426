// Variants that `dunlin tune` found fastest on one GPU. They take the place of the tables' choices for their shapes.
// Selection stays a pure function, of these too, and passes over a winner that cannot run.
#pragma once

#include "ops/tuning.h"

// The steps that an attention variant serves.
typedef enum { DN_DUTY_WHOLE, DN_DUTY_SPLIT, DN_DUTY_NARROW, DN_DUTY_WIDE, DN_DUTY_COUNT } dn_duty;

typedef struct {
  uint32_t words[5];
} dn_shape_key;

typedef struct {
  dn_shape_key key;
  uint32_t row; // of the matmul table; for attention, of the decode table and then of the tiled one
  uint32_t parts;
} dn_winner;

typedef struct {
  const dn_winner *list; // the first with a key counts
  size_t count;
} dn_winners;

dn_shape_key dn_matmul_key(dn_matmul_shape shape);
// `kv_bytes` is what one head of one token takes in the cache.
dn_shape_key dn_attention_key(dn_heads heads, uint32_t kv_bytes, dn_duty duty);
const dn_winner *dn_find_winner(dn_winners winners, dn_shape_key key);

// Each puts a row into `choice`, or leaves that alone and returns false if the row cannot serve there.
bool dn_force_matmul(const dn_caps *caps, dn_matmul_shape shape, uint32_t row, uint32_t parts,
                     dn_matmul_choice *choice);
bool dn_force_attention(const dn_caps *caps, dn_heads heads, dn_duty duty, uint32_t row, dn_attention_choice *choice);

// dn_choose_matmul and dn_choose_attention, with the winners.
dn_matmul_choice dn_tuned_matmul(const dn_caps *caps, dn_winners winners, dn_matmul_shape shape);
bool dn_tuned_attention(const dn_caps *caps, dn_winners winners, dn_heads heads, uint32_t kv_bytes,
                        dn_attention_choice *choice);

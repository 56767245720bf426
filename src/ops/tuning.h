// Every tile size and split, for every GPU. The tables drive selection, the tests and the benchmarks; kernel bodies
// hold no such number. All of it is a pure function of dn_caps.
#pragma once

#include "format/tensor.h"
#include "gpu/gpu.h"

// Kinds of GPU that want different variants.
typedef enum {
  DN_CLASS_LARGE = 1,    // many registers and little parallel work for each core: NVIDIA
  DN_CLASS_SMALL = 2,    // every other GPU
  DN_CLASS_SOFTWARE = 4, // a CPU, where compiling costs more than running
  DN_CLASS_ANY = 7,
  // A GPU is of one class above, and may be of these too.
  DN_CLASS_NVIDIA_D3D12 = 8,
  DN_CLASS_INTEL = 16,
  DN_CLASS_XE2 = 32,
  DN_CLASS_XE3 = 64,
} dn_class;

typedef struct {
  dn_class class;
  uint32_t cores; // that each take whole workgroups; a guess, since WebGPU does not say
  bool packed_dot;
  uint32_t chunk; // most tokens in a step
  uint32_t steps_in_flight;
  uint64_t flops_per_submission;
  bool halves;      // f16 arithmetic is as fast as the packed dot product, so prompts need not round to 8 bits
  unsigned classes; // `class` and the narrower ones: it takes the variants that name any of them
} dn_tuning;

dn_tuning dn_tuning_for(const dn_caps *caps);
// Steps of up to `most` tokens are served by a few plans. This is the most that the plan after `last` takes.
uint32_t dn_next_range(const dn_tuning *tuning, uint32_t last, uint32_t most);

// ---- Matmul ----

static inline bool dn_quantized(dn_type type) { return dn_types[type].block > 1; }

// The form of an operand: see kernels/operand.wgsl.
typedef enum { DN_FORM_F32, DN_FORM_F16, DN_FORM_Q8, DN_FORM_Q16 } dn_form;

typedef enum { DN_MATMUL_VECTOR, DN_MATMUL_MATRIX, DN_MATMUL_THREADS } dn_matmul_kernel;

// The fields are constants of kernels/matmul/*.wgsl.
typedef struct {
  dn_matmul_kernel kernel;
  uint32_t tile_tokens, tile_rows;
  uint32_t across_tokens, across_rows,
      across_depth; // subgroups or threads; for the vector kernel, slices and their threads
  uint32_t depth, ahead, turn;
  unsigned classes;
  uint32_t speed;                     // of a busy core on a tiled variant, in percent of the best one's
  uint32_t least_panels, most_panels; // if not zero, a vector variant is for matrices with so many for each core
  uint32_t resident; // if not zero, a core holds so many workgroups, and there are as many parts as fill the cores once
} dn_matmul_variant;

extern const dn_matmul_variant dn_matmul_variants[];
extern const size_t dn_matmul_variant_count;

enum { DN_VECTOR_TOKENS = 4 }; // the most that the vector kernel takes

// Kernels work on whole tiles of tokens, so buffers need room for so many.
static inline uint32_t dn_token_room(uint32_t tokens) {
  return tokens <= DN_VECTOR_TOKENS ? DN_VECTOR_TOKENS : DN_ROUND_UP(tokens, 16) + 256;
}

typedef struct {
  uint32_t tokens, rows, cols;
  dn_type type;
  dn_form form;
  uint32_t room; // tokens times parts that the result holds; zero if the columns may not be split
} dn_matmul_shape;

typedef struct {
  const dn_matmul_variant *variant;
  uint32_t parts;
} dn_matmul_choice;

// The form in which so many tokens best reach a matrix that is quantized, or not. Others can read it too.
dn_form dn_choose_form(const dn_caps *caps, uint32_t tokens, bool quantized);
// The same for the gated values that the down matrix reads.
dn_form dn_choose_gated_form(const dn_caps *caps, uint32_t tokens, bool quantized, uint32_t width);
// The form that an operand takes in workgroup memory, beside weights of this type.
dn_form dn_staged_form(dn_form form, dn_type type);
uint32_t dn_matmul_threads(const dn_caps *caps, const dn_matmul_variant *variant);
bool dn_matmul_runs(const dn_caps *caps, const dn_matmul_variant *variant, dn_form form);
// Into how many parts a tiled variant may split the columns. It may be zero.
uint32_t dn_most_parts(const dn_matmul_variant *variant, dn_matmul_shape shape);
dn_matmul_choice dn_choose_matmul(const dn_caps *caps, dn_matmul_shape shape);

// ---- Attention ----

// Constants of kernels/attention/decode.wgsl. Large heads get fewer keys and queries than a row asks for.
typedef struct {
  uint32_t threads, keys, queries;
  bool split; // for contexts that are split among workgroups
  unsigned classes;
  uint32_t least_head;     // it is not chosen for smaller ones
  uint32_t slices, merged; // filled in by dn_fit_decode
} dn_decode_variant;

// The first two are kernels/attention/tiled.wgsl with those products; the last is kernels/attention/rows.wgsl.
typedef enum { DN_TILED_THREADS, DN_TILED_MATRIX, DN_TILED_ROWS } dn_tiled_kernel;

// Constants of those kernels.
typedef struct {
  dn_tiled_kernel kernel;
  uint32_t rows, keys;
  uint32_t workers; // subgroups, or threads
  uint32_t lanes;
  bool hold, late_values;
  uint32_t max_head_size;
  unsigned classes;
  bool fused; // for split decoding, in place of the decode kernel
  bool wide;  // for steps of more than DN_NARROW_TOKENS
  // Of the rows kernel:
  bool shuffles;
  uint32_t max_unrolled; // the largest head whose loops are unrolled
  bool coded;            // it is chosen only for a quantized cache
} dn_tiled_variant;

enum { DN_NARROW_TOKENS = 128 };

typedef struct {
  uint32_t size, group;
  bool exact; // the cache is f32
  bool coded; // its keys and values are both quantized
} dn_heads;

extern const dn_decode_variant dn_decode_variants[];
extern const size_t dn_decode_variant_count;
extern const dn_tiled_variant dn_tiled_variants[];
extern const size_t dn_tiled_variant_count;

bool dn_fit_decode(const dn_caps *caps, dn_decode_variant *variant, dn_heads heads);
uint32_t dn_tiled_threads(const dn_caps *caps, const dn_tiled_variant *variant);
// Lanes that share their reads of keys, or zero.
uint32_t dn_tiled_shuffle(const dn_caps *caps, const dn_tiled_variant *variant);
bool dn_tiled_runs(const dn_caps *caps, const dn_tiled_variant *variant, dn_heads heads);

typedef struct {
  dn_decode_variant decode[2]; // for a whole context, and a split one
  dn_tiled_variant tiled;
  dn_tiled_variant fused; // if it has rows, it takes the place of decode[1]
  dn_tiled_variant wide;  // if it has rows, it takes the place of `tiled` in its steps
} dn_attention_choice;

static inline const dn_tiled_variant *dn_tiled_for(const dn_attention_choice *choice, uint32_t tokens) {
  return choice->wide.rows && tokens > DN_NARROW_TOKENS ? &choice->wide : &choice->tiled;
}

// False if the GPU cannot hold such heads.
bool dn_choose_attention(const dn_caps *caps, dn_heads heads, dn_attention_choice *choice);

// ---- Names, for reports ----

const char *dn_form_name(dn_form form);
const char *dn_tiled_kernel_name(dn_tiled_kernel kernel);
void dn_name_matmul(dn_buf *name, const dn_matmul_variant *variant);
void dn_name_tiled(dn_buf *name, const dn_tiled_variant *variant);
// The variant that serves one run of so many tokens.
void dn_name_attention(dn_buf *name, const dn_attention_choice *choice, uint32_t tokens, bool split);

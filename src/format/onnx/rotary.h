// A graph holds its rotary embedding as tables of cosines and sines, [position][pair]. A few of their rows give the
// frequencies back, as exactly as the tables hold them, and show that the tables are nothing else.
#pragma once

#include "format/onnx/match.h"

typedef struct {
  dn_description *description;
  dn_tensor tables[2][2];    // [regime][cos, sin]
  uint32_t regime, position; // of the row that is wanted
  bool seeking;              // the start of a second table behind the first
  double gains, gain_count;
  double frequencies[DN_MAX_HEAD_SIZE / 2];
} dn_onnx_fit;

bool dn_onnx_fit_start(dn_onnx_fit *fit, const dn_onnx_match *m, const dn_onnx_heads *heads);
// The row of cosines, or of sines, that is wanted next. It is empty once the description's rotary is complete.
dn_range dn_onnx_fit_range(const dn_onnx_fit *fit, bool sines);
bool dn_onnx_fit_row(dn_onnx_fit *fit, const char *cosines, const char *sines, dunlin_error *err);

// Records a decoder's forward pass.
#pragma once

#include "model/decoder.h"

// Creates the activations' buffers and fills in `body` and `head`. Everything else in the decoder must exist.
void dn_record_forward(dn_decoder *decoder);
// Records one of the body's plans that dn_record_forward left for later.
void dn_record_body(dn_decoder *decoder, size_t range);
// The most columns that any layer's mixer takes in.
uint32_t dn_mixer_width(const dn_decoder *decoder);
// Rows of logits that the head's plans write for so many wanted ones.
uint32_t dn_head_room(const dn_decoder *decoder, uint32_t rows);

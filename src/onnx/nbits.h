// What MatMulNBits and the gather share.
#pragma once

#include "onnx/node.h"

// Checks the attributes `bits` and `block_size`.
bool dn_measure_nbits(double bits, double block, dn_nbits *nbits, dunlin_error *err);
// The node's prepared weights, which must be of this kind; or, in a query, a matrix with their shards. NULL on failure.
const dn_matrix *dn_node_matrix(dn_node *node, dn_nbits nbits, uint32_t rows, uint32_t cols);

#include formats/q4_k.wgsl

#let ZERO = 128
#let OFFSETS = 0
#include formats/legacy.wgsl

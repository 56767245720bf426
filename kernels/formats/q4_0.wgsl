#let ZERO = 8
#let OFFSETS = 0
#include formats/legacy.wgsl

#let ZERO = 0
#let OFFSETS = 1
#include formats/legacy.wgsl

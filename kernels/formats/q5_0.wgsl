#let ZERO = 16
#let OFFSETS = 0
#include formats/legacy.wgsl

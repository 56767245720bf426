// What IQ4_NL and IQ4_XS share: levels that are denser near zero.

#let ZERO = 128
#let OFFSETS = 0
const LEVELS = array(vec4i(-127, -104, -83, -65), vec4i(-49, -35, -22, -10), vec4i(1, 13, 25, 38), vec4i(53, 69, 89, 113));
#include weights/table.wgsl

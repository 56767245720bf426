#include formats/iq4.wgsl
#include formats/legacy.wgsl

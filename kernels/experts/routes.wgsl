// Where tokens go. Each takes USED of the EXPERTS, in *slots* from the highest logit down; a *pair* is
// token * USED + slot. These mirror the structs in src/ops/experts.h.

// For each pair. `place` is its number among the expert's pairs, in an order that no result depends on.
struct Route { expert: u32, weight: f32, place: u32 }

// A step of many tokens is *grouped*: each pair gets a row of the operands, and an expert's rows lie together from a
// multiple of 16. This is for each such row.
struct Member { pair: u32, weight: f32 }

// A matmul's tile of one expert's rows, which stop before `end`.
struct Tile { expert: u32, first: u32, end: u32 }
struct Tiles { count: u32, list: array<Tile> }

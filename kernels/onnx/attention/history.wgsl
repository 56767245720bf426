// A sequence's keys or values, in HEADS heads of SIZE channels: the caller's past, then the projected new ones.
// The past is [sequence][head][past_room] or, if PAGED, [block][BLOCK][head] with a table of each sequence's blocks.

#include onnx/tensor.wgsl
#include onnx/attention/run.wgsl

#read runs: array<Run>
#if with_past
  #use read_floats(past)
#end
#if with_projected
  #use read_floats(projected)
#end
#if PAGED
  #read block_table: array<u32>
#end

const NOWHERE = 0xffffffffu; // in a block that does not exist

fn past_start(sequence: u32, head: u32, position: u32) -> u32 {
  #if PAGED
    let block = block_table[sequence * sizes.table_width + position / BLOCK];
    return select(NOWHERE, ((block * BLOCK + position % BLOCK) * HEADS + head) * SIZE, block < sizes.past_room);
  #else
    return ((sequence * HEADS + head) * sizes.past_room + position) * SIZE;
  #end
}

// Without `projected`, the past holds the new ones already.
fn history(sequence: u32, head: u32, position: u32, channel: u32) -> f32 {
  #if with_projected
    let run = runs[sequence];
    if position >= run.past {
      let head_stride = arrayLength(&projected) * PER_WORD / HEADS;
      return projected_at(head * head_stride + (run.first_new + position - run.past) * HEAD_SIZE + channel);
    }
  #end
  #if with_past
    let start = past_start(sequence, head, position);
    if start != NOWHERE {
      return past_at(start + channel);
    }
  #end
  return 0;
}

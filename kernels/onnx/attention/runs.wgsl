// Lists the runs, from the lengths that only the GPU knows. One more run, with no keys, takes any tokens left over.

#include onnx/tensor.wgsl
#include onnx/attention/run.wgsl

#write runs: array<Run>
#if with_lengths
  #read lengths: array<i32> // seqlens_k, or past_seqlens
  #read totals: array<i32>  // total_sequence_length, or cumulative_sequence_length
#end

fn within(value: i32, least: u32, most: u32) -> u32 {
  return u32(clamp(value, i32(least), i32(most)));
}

@compute @workgroup_size(1)
fn main() {
  var run: Run;
  for (var sequence = 0u; sequence < sizes.sequences; sequence++) {
    #if PAGED
      run.tokens = within(totals[sequence + 1], run.first_token, sizes.tokens) - run.first_token;
      run.first_new = run.first_token;
      run.past = within(lengths[sequence], 0, sizes.keys);
      run.keys = select(min(run.past + run.tokens, sizes.keys), 0, run.tokens == 0);
    #else
      run.tokens = sizes.length;
      run.first_new = sequence * sizes.new_keys;
      #if with_lengths
        let keys = min(within(lengths[sequence], 0, sizes.keys - 1) + 1, within(totals[0], 1, sizes.keys));
        run.prompt = u32(totals[0] == i32(sizes.length));
        run.past = min(keys - min(keys, sizes.length), sizes.past_room);
        run.keys = min(min(keys, run.past + sizes.length), select(sizes.bias.w, keys, sizes.bias.w == 0));
      #else
        run.past = sizes.past_room;
        run.keys = sizes.keys;
      #end
    #end
    runs[sequence] = run;
    run.first_token += run.tokens;
    run.first_tile += (run.tokens * GROUP + ROWS - 1) / ROWS;
  }
  runs[sizes.sequences] = Run(run.first_token, sizes.tokens - run.first_token, run.first_tile, 0, 0, 0, 0);
}

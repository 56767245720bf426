// Finds the RMS norm's factor of each token; then, with MEAN, takes runs of normed tokens into their slots' means.

#read residual: array<f32> // [token][STRIDE]
#write factors: array<f32> // [token]

#if MEAN
  struct Run { first: u32, end: u32, slot: u32, before: u32 }

  #read runs: array<Run>
  #read gains: array<f32>
  #write vectors: array<f32> // [slot][WIDTH]

  @compute @workgroup_size(THREADS)
  fn main(@builtin(global_invocation_id) at: vec3u) {
    let run = runs[at.y];
    if at.x >= WIDTH {
      return;
    }
    var sum = 0f;
    for (var token = run.first; token < run.end; token++) {
      sum += residual[token * STRIDE + at.x] * factors[token];
    }
    sum *= gains[at.x];
    if run.before != 0 {
      sum += vectors[run.slot * WIDTH + at.x] * f32(run.before);
    }
    vectors[run.slot * WIDTH + at.x] = sum / f32(run.before + run.end - run.first);
  }
#else
  #include reduce.wgsl
  fn add(a: f32, b: f32) -> f32 {
    return a + b;
  }
  #use workgroup_reduce(total, f32, add)

  @compute @workgroup_size(THREADS)
  fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    var squares = 0f;
    for (var i = thread; i < WIDTH; i += THREADS) {
      let value = residual[group.x * STRIDE + i];
      squares += value * value;
    }
    squares = total(thread, squares);
    if thread == 0 {
      factors[group.x] = inverseSqrt(squares / WIDTH + bitcast<f32>(u32(EPSILON)));
    }
  }
#end

// Combines one value from each of THREADS threads, without subgroups. Every thread calls it and gets the result.

#macro workgroup_reduce(name, Type, combine)
var<workgroup> name##_values: array<Type, THREADS + 16>;

fn name(thread: u32, value: Type) -> Type {
  name##_values[thread] = value;
  workgroupBarrier();
  if thread < 16 {
    var part = value;
    #unroll i THREADS / 16 - 1
      part = combine(part, name##_values[thread + 16 * (i + 1)]);
    #end
    name##_values[THREADS + thread] = part;
  }
  workgroupBarrier();
  var whole = name##_values[THREADS];
  #unroll i 15
    whole = combine(whole, name##_values[THREADS + i + 1]);
  #end
  return whole;
}
#end

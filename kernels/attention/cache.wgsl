// The paged KV cache. This shard holds KV_HEADS heads from FIRST_KV_HEAD on; each serves GROUP query heads of HEAD_SIZE.
//
// Keys and values have a buffer each, of [page][head][element][64 tokens]. An element is an *octet*, eight channels of
// BITS each; a quantized head's scales follow in elements of their own. A scale is an f16 for each 32 channels or,
// with WHOLE, one f32 for the head. Neighbouring threads take neighbouring tokens, and so read consecutive bytes.

#include codes.wgsl
#include step.wgsl

#let OCTETS = HEAD_SIZE / 8
#let HEAD_QUADS = HEAD_SIZE / 4
#if K_CODING == "normal4" || V_CODING == "normal4"
  #include attention/normal4.wgsl
#end

// Queries, and keys and values on their way through workgroup memory, are f16 unless the cache is f32.
#if K_BITS == 32
  alias Packed = mat2x4f;

  fn pack_octet(v: mat2x4f) -> Packed {
    return v;
  }

  fn unpack_octet(packed: Packed) -> mat2x4f {
    return packed;
  }
#else
  alias Packed = vec4u;

  fn pack_octet(v: mat2x4f) -> Packed {
    return pack_halves(saturate_half(v[0]), saturate_half(v[1]));
  }

  fn unpack_octet(packed: Packed) -> mat2x4f {
    return unpack_halves(packed);
  }
#end

#read pages: array<u32> // [page of the sequence][sequence]

fn page_of(sequence: u32, key: u32) -> u32 {
  return pages[key / 64 * SEQUENCES + sequence];
}

// KV heads have equal shares of the buffer of queries. Taking them from its length keeps the shaders the same, and so
// in the disk cache, whatever the size of a step.
fn head_stride(length: u32) -> u32 {
  return length / (ALL_HEADS / GROUP);
}

#if WRITES_CACHE && (K_CODING == "q4" || V_CODING == "q4")
  // Rounds some quads of `head_words` with three scales around the plain one, fits each to its codes by least squares,
  // and gives the best. That takes a tenth off the squared error.
  fn fitted_q4_scale(first: u32, quads: u32, plain: f32) -> f32 {
    let factors = vec3f(0.95, 1, 1.05) * reciprocal(plain);
    var products: vec3f;
    var squares: vec3f;
    for (var quad = 0u; quad < quads; quad++) {
      let v = head_quad(first + quad);
      #unroll i 4
        let levels = clamp(floor(v[i] * factors + 0.5), vec3f(-8), vec3f(7));
        products += levels * v[i];
        squares += levels * levels;
      #end
    }
    let scales = products / max(squares, vec3f(1));
    let gains = scales * products;
    return select(select(scales.x, scales.y, gains.y > gains.x), scales.z, gains.z > max(gains.x, gains.y));
  }
#end

#macro cache_side(side, coding, BITS, WHOLE)
  #let U32S = BITS / 4
  #let SCALES = BITS >= 16 ? 0 : WHOLE ? 1 : ceil_div(HEAD_SIZE, 64 * U32S)
  const side##_elements = u32(OCTETS + SCALES);
  #if BITS == 4
    alias side##_Element = u32;
  #elif BITS == 8
    alias side##_Element = vec2u;
  #else
    alias side##_Element = Packed;
  #end
  #write side##_cache: array<side##_Element> // even where it is only read: see weights/read.wgsl

  // An octet as it was loaded. All zeros decode to zeros.
  struct side##_Octet {
    data: side##_Element,
    #if SCALES
      scales: side##_Element,
    #end
  }

  fn side##_at(page: u32, head: u32, key: u32, element: u32) -> u32 {
    return ((page * KV_HEADS + head) * side##_elements + element) * 64 + key % 64;
  }

  fn side##_scale_element(octet: u32) -> u32 {
    return OCTETS + octet / (8 * U32S) * (1 - WHOLE);
  }

  fn side##_load(page: u32, head: u32, key: u32, octet: u32) -> side##_Octet {
    var loaded: side##_Octet;
    loaded.data = side##_cache[side##_at(page, head, key, octet)];
    #if SCALES
      loaded.scales = side##_cache[side##_at(page, head, key, side##_scale_element(octet))];
    #end
    return loaded;
  }

  #if SCALES
    // Each four codes are in the order 0 2 1 3, in which they unpack most cheaply.
    fn side##_codes(loaded: side##_Octet) -> vec2u {
      #if BITS == 8
        return loaded.data;
      #else
        return vec2u(loaded.data, loaded.data >> 4) & vec2u(0x0f0f0f0f);
      #end
    }
  #end

  // The octet's values are its levels times its scale.
  fn side##_levels(loaded: side##_Octet) -> mat2x4f {
    #if SCALES
      return mat2x4f(coding##_levels(side##_codes(loaded).x).xzyw, coding##_levels(side##_codes(loaded).y).xzyw);
    #else
      return unpack_octet(loaded.data);
    #end
  }

  fn side##_scale(loaded: side##_Octet, octet: u32) -> f32 {
    #if !SCALES
      return 1;
    #elif WHOLE
      return bitcast<f32>(vec2u(loaded.scales).x);
    #else
      let both = vec2u(loaded.scales);
      return unpack2x16float(select(both.x, both.y, octet / 8 % 2 == 1) >> (octet / 4 % 2 * 16)).x;
    #end
  }

  fn side##_packed(loaded: side##_Octet, octet: u32) -> Packed {
    #if !SCALES
      return loaded.data;
    #elif HALF_MATH
      let scale = f16(side##_scale(loaded, octet));
      #if coding == "normal4"
        let low = normal4_halves(loaded.data << 4, side##_scale(loaded, octet));
        let high = normal4_halves(loaded.data, side##_scale(loaded, octet));
      #elif BITS == 8
        let low = (bitcast<vec4h>(plus_1024(loaded.data.x)) - 1152) * scale;
        let high = (bitcast<vec4h>(plus_1024(loaded.data.y)) - 1152) * scale;
      #else
        let low = nibble_halves(loaded.data, false, 8) * scale;
        let high = nibble_halves(loaded.data, true, 8) * scale;
      #end
      return vec4u(bitcast<vec2u>(low), bitcast<vec2u>(high));
    #else
      let v = side##_levels(loaded) * side##_scale(loaded, octet);
      return pack_halves(v[0], v[1]);
    #end
  }

  #if WRITES_CACHE
    // These encode the head that starts at quad `first` of `head_words`: first its scales, then after a barrier its elements.
    #let BLOCKS = !SCALES ? 0 : WHOLE ? 1 : 2 * U32S * SCALES
    #if SCALES
      var<workgroup> side##_new_scales: array<f32, BLOCKS>;
    #end

    fn side##_choose_scale(first: u32, block: u32) {
      #if SCALES
        #let SPAN = WHOLE ? HEAD_QUADS : 8
        #let LARGEST = BITS == 8 ? 512 : coding == "q4" ? 8184 : 22000 // at which every level still fits f16
        if block < BLOCKS {
          var spreads: array<Spread, 2>;
          #unroll i SPAN
            spreads[i % 2] = widen_spread(spreads[i % 2], head_quad(first + min(block * SPAN + i, HEAD_QUADS - 1)));
          #end
          let spread = Spread(min(spreads[0].least, spreads[1].least), max(spreads[0].greatest, spreads[1].greatest),
                              spreads[0].squares + spreads[1].squares);
          var scale = coding##_scale(spread, 4 * SPAN);
          #if coding == "q4"
            scale = fitted_q4_scale(first + block * SPAN, min(SPAN, HEAD_QUADS - min(block * SPAN, HEAD_QUADS)), scale);
          #end
          side##_new_scales[block] = clamp(scale, -LARGEST, LARGEST);
        }
      #end
    }

    fn side##_encode(first: u32, element: u32) -> side##_Element {
      let octet = min(element, OCTETS - 1);
      let v = mat2x4f(head_quad(first + 2 * octet), head_quad(first + 2 * octet + 1));
      #if SCALES
        let factor = reciprocal(side##_new_scales[octet / 4 * (1 - WHOLE)]);
        let codes = vec2u(coding##_encode(v[0].xzyw * factor), coding##_encode(v[1].xzyw * factor));
        var scales = vec2u(bitcast<u32>(side##_new_scales[0]));
        #unroll i U32S * (1 - WHOLE)
          let block = ((max(element, OCTETS) - OCTETS) * U32S + i) * 2;
          scales[i] = pack2x16float(vec2f(side##_new_scales[block], side##_new_scales[block + 1]));
        #end
        #if BITS == 8
          return select(codes, scales, element >= OCTETS);
        #else
          return select(codes.x | (codes.y << 4), scales.x, element >= OCTETS);
        #end
      #else
        return pack_octet(v);
      #end
    }
  #end
#end

#use cache_side(k, K_CODING, K_BITS, K_WHOLE)
#use cache_side(v, V_CODING, V_BITS, V_WHOLE)

// The bits of the nearest float16, ties to even.
static ushort half_to_bits(float x) {
    const uint sign = (as_uint(x) >> 16) & 0x8000u;
    const uint size = as_uint(x) & 0x7fffffffu;
    if (size > 0x7f800000u) return sign | 0x7e00u;
    if (size >= 0x47800000u) return sign | 0x7c00u;
    // Adding 0.5 leaves a subnormal's digits at the bottom of the float.
    if (size < 0x38800000u) return sign | (as_uint(fabs(x) + 0.5f) & 0x7ffu);
    return sign | ((size - 0x38000000u + 0xfffu + ((size >> 13) & 1u)) >> 13);
}

static float half_from_bits(ushort bits) {
    const uint size = bits & 0x7fffu;
    const uint sign = (uint)(bits & 0x8000u) << 16;
    if (size >= 0x7c00u) return as_float(sign | 0x7f800000u | (size << 13));
    if (size < 0x400u) return as_float(sign | as_uint(as_float(0x3f000000u | size) - 0.5f));
    return as_float(sign | ((size << 13) + 0x38000000u));
}

static float round_to_half(float x) {
    return half_from_bits(half_to_bits(x));
}

// Rounding to odd keeps a second rounding, to float16, exact.
static float double_to_odd_float(double x) {
    const float nearest = (float)x;
    if ((double)nearest == x || x != x) return nearest;
    return as_float((as_uint(nearest) - (fabs((double)nearest) > fabs(x))) | 1u);
}

// Long division as one subtractor per bit, so that it pipelines. Dividing by zero gives zero.
static ulong divide_unsigned(ulong a, ulong b, int bits, int want_remainder) {
    ulong quotient = 0;
    ulong rest = 0;
    #pragma unroll
    for (int bit = 0; bit < 64; ++bit) {
        if (bit >= 64 - bits) {
            const bool carry = rest >> 63;
            rest = (rest << 1) | ((a >> (63 - bit)) & 1u);
            const bool fits = carry || rest >= b;
            rest -= fits ? b : 0;
            quotient = (quotient << 1) | fits;
        }
    }
    return b == 0 ? 0 : want_remainder ? rest : quotient;
}

static long divide_signed(long a, long b, int bits, int want_remainder) {
    const ulong size_a = a < 0 ? -(ulong)a : (ulong)a;
    const ulong size_b = b < 0 ? -(ulong)b : (ulong)b;
    const ulong size = divide_unsigned(size_a, size_b, bits, want_remainder);
    return (want_remainder ? a < 0 : (a < 0) != (b < 0)) ? -size : size;
}

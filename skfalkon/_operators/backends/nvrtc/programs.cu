// The products, entries and gradients of a kernel matrix k(A, B), from tiles held in registers.
//
// A thread owns 4 points of A and meets the points of one part of B, STEP at a time. The warps of a
// block own the same points and take different parts, and all threads of a warp read the same
// points of B, so the cache does the sharing. No thread reads what another writes. So there are no
// barriers, and results do not vary between runs.
//
// Points, factors and sums lie in tables, which `backend.py` pads with zeros to whole blocks.
// That file also defines the names in capitals that are not defined here.

typedef REAL real;
typedef long long int64;
enum Pairing { sqeuclidean, manhattan, dot };

#define INLINE static __device__ __forceinline__
#define PROGRAM extern "C" __global__ void __launch_bounds__(32 * WARPS)
#define UNROLLED(i, n) _Pragma("unroll") for (int i = 0; i < (n); i++)

// One column of 4 consecutive points, which a thread reads at once.
struct alignas(16) Quad { real of[4]; };
typedef const Quad* __restrict__ Table;
// A table has the first column of GROUP points, then their second, and so on; then the next group.
constexpr int COLUMN = GROUP / 4;

INLINE int64 place_of(int64 point, int width) {
    return point / GROUP * width * COLUMN + point % GROUP / 4;
}
INLINE int first_own() { return 4 * (32 * blockIdx.x + threadIdx.x); }
INLINE int part() { return WARPS * blockIdx.y + threadIdx.y; }
// Each part has a table of sums to itself.
INLINE int64 place_of_sums(int width) {
    return place_of((int64)part() * gridDim.x * 4 * 32 + first_own(), width);
}
#define EACH_STEP(first) \
    for (int first = part() * span; first < (part() + 1) * span && first < n_b; first += STEP)

// The formulas of `_kernels/formulas.py`, each with its fields in their order.
INLINE real decay(real t) {
    real exponent = t * real(-1.4426950408889634);
    return exponent <= real(UNDERFLOW_EXPONENT) ? real(0) : exp2(exponent);
}
INLINE real Exponential(real s, real factor) { return factor * decay(s); }
INLINE real Radial(real s, real stretch, real constant, real linear, real square, real inverse) {
    real t = sqrt(stretch * s), factor = constant;
    if (linear != 0) factor += linear * t;
    if (square != 0) factor += square * stretch * s;
    if (inverse != 0) factor += t == 0 ? real(0) : inverse / t;
    return factor * decay(t);
}
INLINE real Power(real s, int degree, real factor) {
    UNROLLED(bit, 6) {
        if (degree >> bit & 1) factor *= s;
        s *= s;
    }
    return factor;
}
INLINE real Tanh(real s, bool sloped) { return sloped ? 1 - tanh(s) * tanh(s) : tanh(s); }

// tile[j][i] = the pairing of the own point i with the point `first` + j of B.
template <Pairing pairing>
INLINE void pair(real (&tile)[STEP][4], Table A, Table B, int first, int width) {
    const Quad *a = A + place_of(first_own(), width), *b = B + place_of(first, width);
    UNROLLED(j, STEP) UNROLLED(i, 4) tile[j][i] = 0;
    // This saves so many registers that a second block fits on a multiprocessor.
    __builtin_assume(width > 0);
#pragma unroll 2
    for (int column = 0; column < width; column++, a += COLUMN, b += COLUMN) {
        Quad own = *a;
        UNROLLED(quad, STEP / 4) {
            Quad other = b[quad];
            UNROLLED(j, 4) UNROLLED(i, 4) {
                real x = own.of[i], z = other.of[j], d = x - z;
                real term = pairing == dot ? x * z : pairing == manhattan ? fabs(d) : d * d;
                tile[4 * quad + j][i] += term;
            }
        }
    }
}

// The formula of each pairing in a tile. For a gradient, the formula is the kernel's slope.
INLINE void evaluate(real (&tile)[STEP][4], Table A, Table B, const real* coef0, int first,
                     int width) {
    pair<PAIRING>(tile, A, B, first, width);
    UNROLLED(j, STEP) UNROLLED(i, 4)
        tile[j][i] = FORMULA(PAIRING == dot ? tile[j][i] + *coef0 : tile[j][i], FIELDS);
}

#ifdef PROGRAM_product
// For each part p of B, sums[p] = k(A, B[p]) V[p].
PROGRAM product(Table A, Table B, const real* coef0, int n_b, int width, int span,
                Quad* __restrict__ sums, Table V) {
    Quad total[N_VECTORS] = {};
    EACH_STEP(first) {
        real k[STEP][4];
        evaluate(k, A, B, coef0, first, width);
        const Quad* factors = V + place_of(first, N_VECTORS);
        UNROLLED(vector, N_VECTORS) {
            // A step is added up by itself, so that the long sum is rounded less often.
            Quad sum = {};
            UNROLLED(quad, STEP / 4) {
                Quad v = factors[vector * COLUMN + quad];
                UNROLLED(j, 4) UNROLLED(i, 4) sum.of[i] += k[4 * quad + j][i] * v.of[j];
            }
            UNROLLED(i, 4) total[vector].of[i] += sum.of[i];
        }
    }
    UNROLLED(vector, N_VECTORS) sums[place_of_sums(N_VECTORS) + vector * COLUMN] = total[vector];
}
#endif

#ifdef PROGRAM_entries
// out[j] = k(B[j], A); or with a scale, out[j] += scale[j] k(B[j], A) in float64.
PROGRAM entries(Table A, Table B, const real* coef0, int n_b, int width, int span,
                void* __restrict__ out, const double* __restrict__ scale, int n_a, int stride) {
    EACH_STEP(first) {
        real k[STEP][4];
        evaluate(k, A, B, coef0, first, width);
        UNROLLED(j, STEP) UNROLLED(i, 4) {
            int64 place = (int64)(first + j) * stride + first_own() + i;
            if (first + j >= n_b || first_own() + i >= n_a) continue;
            if (scale) ((double*)out)[place] += scale[first + j] * k[j][i];
            else ((real*)out)[place] = k[j][i];
        }
    }
}
#endif

#ifdef PROGRAM_gradient
// The pairing's derivative for x, times a weight.
INLINE real pull(real weight, real x, real z) {
    if (PAIRING == manhattan) return x > z ? weight : x < z ? -weight : 0;
    return weight * (PAIRING == dot ? z : x - z);
}

// For each part p of B, sums[p] += the gradient for A of k(A, B[p]) weighted by L R[p]'.
// One more column has the gradient for a constant that is added to each row's pairings.
PROGRAM gradient(Table A, Table B, const real* coef0, int n_b, int width, int span,
                 Quad* __restrict__ sums, Table L, Table R, int rank) {
    Quad of_constant = {};
    EACH_STEP(first) {
        real slopes[STEP][4], weights[STEP][4];
        evaluate(slopes, A, B, coef0, first, width);
        pair<dot>(weights, L, R, first, rank);
        UNROLLED(j, STEP) UNROLLED(i, 4) of_constant.of[i] += weights[j][i] *= slopes[j][i];
        const Quad *a = A + place_of(first_own(), width), *b = B + place_of(first, width);
        // A wide row has more sums than a thread has registers, so they stay in memory.
        Quad* total = sums + place_of_sums(width + 1);
#pragma unroll 1
        for (int column = 0; column < width; column++, a += COLUMN, b += COLUMN, total += COLUMN) {
            Quad own = *a, sum = {}, before = *total;
            UNROLLED(quad, STEP / 4) {
                Quad other = b[quad];
                UNROLLED(j, 4) UNROLLED(i, 4)
                    sum.of[i] += pull(weights[4 * quad + j][i], own.of[i], other.of[j]);
            }
            UNROLLED(i, 4) before.of[i] += (PAIRING == sqeuclidean ? 2 : 1) * sum.of[i];
            *total = before;
        }
    }
    sums[place_of_sums(width + 1) + width * COLUMN] = of_constant;
}
#endif

// Pads and stacks batches, and sums them up. After a change, run build_ptx.py.
//
// This is also valid C, and no thread waits for another, so that the tests' stand-in driver can
// run it on a CPU one thread at a time. The structs mirror those in src/device/cuda/.

#ifdef __CUDACC__
#define KERNEL extern "C" __global__
#define HELPER static __device__
#endif

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

enum Source { BYTES, TOKENS, ONES, POSITIONS };

// A stacked field has the shape [rows, choices, lines, width].
typedef struct {
    u64 out_at;  // in the output
    u64 rows_at; // its Row table, in the packed buffer
    u64 padding; // these two are elements of the field's type
    u64 one;
    u32 elements, choices, lines, width;
    u32 size; // of an element, in bytes
    u32 pads_left;
} Field;

// A row has the shape [choices, lines, len].
typedef struct {
    u64 values_at; // in the packed buffer
    u32 choices, len, source, unused;
} Row;

HELPER u64 load(const u8 *values, u32 index, u32 size) {
    switch (size) {
    case 1: return values[index];
    case 2: return ((const u16 *)values)[index];
    case 4: return ((const u32 *)values)[index];
    default: return ((const u64 *)values)[index];
    }
}

HELPER void store(u8 *values, u32 index, u32 size, u64 bits) {
    switch (size) {
    case 1: values[index] = (u8)bits; break;
    case 2: ((u16 *)values)[index] = (u16)bits; break;
    case 4: ((u32 *)values)[index] = (u32)bits; break;
    default: ((u64 *)values)[index] = bits;
    }
}

// The packed buffer starts with one Field for each blockIdx.y.
KERNEL void stack(const u8 *packed, u8 *out) {
    const Field field = ((const Field *)packed)[blockIdx.y];
    const Row *rows = (const Row *)(packed + field.rows_at);
    const u32 stride = gridDim.x * blockDim.x;
    for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i < field.elements; i += stride) {
        const u32 line = i / field.width, block = line / field.lines;
        const Row row = rows[block / field.choices];
        // On the left padding this wraps around, and so is past the row's end too.
        const u32 column = i % field.width - (field.pads_left ? field.width - row.len : 0);
        u64 bits = field.padding;
        if (column < row.len && row.choices > 0) {
            // A choice that the row lacks is a copy of its first.
            const u32 choice = block % field.choices < row.choices ? block % field.choices : 0;
            const u32 index = (choice * field.lines + line % field.lines) * row.len + column;
            switch (row.source) {
            case BYTES: bits = load(packed + row.values_at, index, field.size); break;
            case TOKENS: bits = load(packed + row.values_at, index, 4); break;
            case ONES: bits = field.one; break;
            default: bits = column;
            }
        }
        store(out + field.out_at, i, field.size, bits);
    }
}

enum Encoding { UNSIGNED, SIGNED, HALF, BRAIN, IEEE };

// The extremes are integers that sort as the values do, so that they are exact.
typedef struct {
    i64 min, max;
    double sum;
    u64 zeros, nans;
} Summary;

HELPER double float_value(u64 bits, u32 size, u32 encoding) {
    if (encoding == BRAIN) return __uint_as_float((u32)bits << 16);
    if (encoding == IEEE) return size == 4 ? __uint_as_float((u32)bits) : __longlong_as_double((i64)bits);
    const u32 exponent = (u32)bits >> 10 & 31, fraction = (u32)bits & 1023;
    const u32 wide_exponent = exponent == 31 ? 255 : exponent + 112;
    const double magnitude = exponent == 0 ? fraction / 16777216.0
                                           : __uint_as_float(wide_exponent << 23 | fraction << 13);
    return bits >> 15 ? -magnitude : magnitude;
}

// Folds the values into a Summary that the host has set to that of no values.
KERNEL void summarize(const u8 *values, Summary *all, u32 elements, u32 size, u32 encoding) {
    const u32 first = blockIdx.x * blockDim.x + threadIdx.x, stride = gridDim.x * blockDim.x;
    if (first >= elements) return;
    Summary own = {0x7fffffffffffffffLL, -0x7fffffffffffffffLL - 1, 0.0, 0, 0};
    for (u32 i = first; i < elements; i += stride) {
        const u64 bits = load(values, i, size);
        const u32 spare = 64 - 8 * size;
        i64 key = encoding == SIGNED ? (i64)(bits << spare) >> spare : (i64)bits;
        double value = (double)key;
        if (encoding >= HALF) {
            value = float_value(bits, size, encoding);
            key = __double_as_longlong(value);
            key ^= (i64)((u64)(key >> 63) >> 1);
        }
        if (value != value) {
            own.nans++;
            continue;
        }
        own.min = key < own.min ? key : own.min;
        own.max = key > own.max ? key : own.max;
        own.sum += value;
        own.zeros += value == 0.0;
    }
    atomicMin(&all->min, own.min);
    atomicMax(&all->max, own.max);
    atomicAdd(&all->sum, own.sum);
    if (own.zeros) atomicAdd(&all->zeros, own.zeros);
    if (own.nans) atomicAdd(&all->nans, own.nans);
}

/* Attention of a step's new tokens over the cache of keys and values. See generation/_kv_cache.py.
 *
 * Each token reads only the columns that it may see, so there is no padding and no mask. FEATURES and
 * VALUE_FEATURES are given to the compiler.
 */

#include "_cpu_vectors.h"

#define PROMPT (-1)
#define BLOCK 256 /* Columns whose scores are held at once. */

typedef struct {
    const float *query;                      /* [token][head][feature] */
    const float *keys, *values;              /* [slot][key head][column][feature] */
    const int64_t *key_owners;               /* [slot][column] */
    const int64_t *slots, *columns, *owners; /* [token] */
    float *attended;                         /* [token][head][feature] */
    int64_t tokens, heads, key_heads, width;
    float scale; /* It also turns nats into bits. */
} Step;

typedef float four __attribute__((vector_size(16), aligned(4)));

/* Compilers would add the lanes up one by one. */
static inline float dot(const float *query, const float *key) {
    union {
        floats whole;
        four parts[LANES / 4];
    } sums = {0};
    UNROLLED for (int feature = 0; feature + LANES <= FEATURES; feature += LANES)
        sums.whole += *(const floats *)(query + feature) * *(const floats *)(key + feature);
    four sum = sums.parts[0];
    UNROLLED for (int part = 1; part < LANES / 4; part++) sum += sums.parts[part];
    for (int feature = FEATURES / LANES * LANES; feature < FEATURES; feature++)
        sum[0] += query[feature] * key[feature];
    sum += (four){sum[2], sum[3], sum[0], sum[1]};
    return sum[0] + sum[1];
}

static void attend_once(const Step *step, int64_t token, int64_t head) {
    int64_t slot = step->slots[token], end = step->columns[token] + 1, owner = step->owners[token];
    int64_t first = (slot * step->key_heads + head / (step->heads / step->key_heads)) * step->width;
    const int64_t *key_owners = step->key_owners + slot * step->width;
    const float *query = step->query + (token * step->heads + head) * FEATURES;

    float peak = -1e30f, total = 0, weighted[VALUE_FEATURES] = {0}, scores[BLOCK] = {0};
    int64_t seen[BLOCK];
    for (int64_t column = 0; column < end;) {
        int count = 0;
        for (; column < end && count < BLOCK; column++) {
            seen[count] = first + column;
            count += (key_owners[column] == PROMPT) | (key_owners[column] == owner);
        }
        float earlier_peak = peak;
        for (int key = 0; key < count; key++) {
            for (int line = 0; line < VALUE_FEATURES; line += 16) /* The values arrive meanwhile. */
                __builtin_prefetch(step->values + seen[key] * VALUE_FEATURES + line);
            scores[key] = dot(query, step->keys + seen[key] * FEATURES);
            peak = scores[key] > peak ? scores[key] : peak;
        }
        /* The scale comes after the subtraction, since scores can be huge, and yet close together. */
        for (int key = 0; key < count; key += LANES)
            *(floats *)(scores + key) = power_of_two((*(floats *)(scores + key) - peak) * step->scale);

        float own_total = 0, own[VALUE_FEATURES] = {0};
        for (int key = 0; key < count; key++) {
            const float *value = step->values + seen[key] * VALUE_FEATURES;
            UNROLLED for (int feature = 0; feature + LANES <= VALUE_FEATURES; feature += LANES)
                *(floats *)(own + feature) += scores[key] * *(const floats *)(value + feature);
            for (int feature = VALUE_FEATURES / LANES * LANES; feature < VALUE_FEATURES; feature++)
                own[feature] += scores[key] * value[feature];
            own_total += scores[key];
        }
        float fading = power_of_two((floats){0} + (earlier_peak - peak) * step->scale)[0];
        total = total * fading + own_total;
        for (int feature = 0; feature < VALUE_FEATURES; feature++)
            weighted[feature] = weighted[feature] * fading + own[feature];
    }
    float *attended = step->attended + (token * step->heads + head) * VALUE_FEATURES;
    for (int feature = 0; feature < VALUE_FEATURES; feature++) attended[feature] = weighted[feature] / total;
}

/* A slot's tokens come one after another, so all but the first find its keys in the processor's cache. */
void attend(const Step *step, int threads) {
#pragma omp parallel for collapse(2) num_threads(threads)
    for (int64_t head = 0; head < step->heads; head++)
        for (int64_t token = 0; token < step->tokens; token++) attend_once(step, token, head);
}

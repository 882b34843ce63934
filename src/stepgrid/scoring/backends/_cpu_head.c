/* The output head and the statistics of its softmax in one pass, with no logit ever written to memory.
 *
 * Each lane of a vector is one position, so that maxima and sums need no work across lanes. Logits are
 * in bits.
 */

#include <string.h>

#include "_cpu_vectors.h"

#define WORDS (LANES == 16 ? 12 : 6) /* As many as leave the sums of a tile in registers. */
#define VECTORS 2
#define PANEL (LANES * VECTORS) /* Positions that are multiplied at once. */
#define PANELS 16               /* In one piece of work. */
#define BLOCK 96                /* Words whose weights stay in cache while the panels pass over them. */
#define NOT_INLINED __attribute__((noinline)) /* Inlined, the products lose registers and half their speed. */

/* Of the words so far, for each lane. */
typedef struct {
    floats peak;
    ints argmax;
    floats sum; /* Of 2 ** (logit - peak). */
    floats gap; /* The same sum, with each term multiplied by the logit's lead over another head's. */
} Softmax;

/* hidden: [panel][feature][position]. peaks, sums, argmaxes, gaps: [segment][panel][position]. */
typedef struct {
    const float *hidden, *weight, *bias;
    floats *peaks, *sums;
    ints *argmaxes;
    floats *gaps;
    int64_t features;
} Head;

int panel_size(void) { return PANEL; }

/* logits[word][vector] = panel[feature][vector] * weight[word][feature] + bias[word] */
static inline void multiply(floats *logits, const floats *panel, const float *weight, const float *bias,
                            int64_t features) {
    floats sums[WORDS][VECTORS];
    UNROLLED for (int word = 0; word < WORDS; word++)
        UNROLLED for (int vector = 0; vector < VECTORS; vector++) sums[word][vector] = (floats){0};
    _Pragma("GCC unroll 4") for (int64_t feature = 0; feature < features; feature++)
        UNROLLED for (int word = 0; word < WORDS; word++)
            UNROLLED for (int vector = 0; vector < VECTORS; vector++)
                sums[word][vector] += panel[feature * VECTORS + vector] * weight[word * features + feature];
    UNROLLED for (int word = 0; word < WORDS; word++)
        UNROLLED for (int vector = 0; vector < VECTORS; vector++)
            logits[word * VECTORS + vector] = sums[word][vector] + bias[word];
}

/* The logits of a block of words, for the panel that starts at one vector of positions. */
static NOT_INLINED void project(floats *logits, const Head *head, int64_t vector, int64_t first_word) {
    int64_t features = head->features;
    const floats *panel = (const floats *)head->hidden + vector * features;
    for (int64_t word = first_word; word < first_word + BLOCK; word += WORDS)
        multiply(logits + (word - first_word) * VECTORS, panel, head->weight + word * features,
                 head->bias + word, features);
}

/* Take in a block's logits, which are VECTORS apart. Of equal ones, the first is the argmax.
 * `others` are another head's logits for the same words, or NULL.
 */
static inline void absorb(Softmax *softmax, const floats *logits, const floats *others, int32_t first_word) {
    floats peak = softmax->peak;
    UNROLLED for (int word = 0; word < BLOCK; word++) peak = larger(logits[word * VECTORS], peak);

    ints has_risen = peak > softmax->peak, none = {0};
    if (memcmp(&has_risen, &none, sizeof none)) {
        for (int word = BLOCK - 1; word >= 0; word--) {
            ints is_best = has_risen & (logits[word * VECTORS] == peak);
            softmax->argmax = where(is_best, none + first_word + word, softmax->argmax);
        }
        floats scale = power_of_two(softmax->peak - peak);
        softmax->sum *= scale;
        softmax->gap *= scale;
        softmax->peak = peak;
    }

    floats sum = {0}, gap = {0}; /* Added one by one to the whole sums, small terms would vanish. */
    _Pragma("GCC unroll 4") for (int word = 0; word < BLOCK; word++) {
        floats term = power_of_two(logits[word * VECTORS] - peak);
        sum += term;
        if (others) gap += term * (logits[word * VECTORS] - others[word * VECTORS]);
    }
    softmax->sum += sum;
    softmax->gap += gap;
}

static inline void store(const Head *head, int64_t place, const Softmax *softmax) {
    head->peaks[place] = softmax->peak;
    head->sums[place] = softmax->sum;
    head->argmaxes[place] = softmax->argmax;
    head->gaps[place] = softmax->gap;
}

/* The vocabulary is cut into segments of a whole number of blocks, and each gets statistics of its own.
 * So threads can share out the work even when there are few positions.
 *
 * `other` is a second head over the same positions and words, or NULL. It gets the gaps from the first.
 */
void summarise(const Head *head, const Head *other, int64_t panels, int64_t words, int64_t segment_size,
               int threads) {
    int64_t segments = (words + segment_size - 1) / segment_size;
#pragma omp parallel for collapse(2) schedule(dynamic) num_threads(threads)
    for (int64_t first_panel = 0; first_panel < panels; first_panel += PANELS)
        for (int64_t segment = 0; segment < segments; segment++) {
            int64_t vectors = VECTORS * (panels - first_panel < PANELS ? panels - first_panel : PANELS);
            int64_t end = (segment + 1) * segment_size < words ? (segment + 1) * segment_size : words;
            Softmax softmaxes[PANELS * VECTORS], other_softmaxes[PANELS * VECTORS];
            floats logits[BLOCK * VECTORS], other_logits[BLOCK * VECTORS];
            for (int64_t at = 0; at < vectors; at++)
                softmaxes[at] = other_softmaxes[at] = (Softmax){.peak = (floats){0} - 3e38f};

            for (int64_t block = segment * segment_size; block < end; block += BLOCK)
                for (int64_t at = 0; at < vectors; at += VECTORS) {
                    project(logits, head, first_panel * VECTORS + at, block);
                    for (int vector = 0; vector < VECTORS; vector++)
                        absorb(&softmaxes[at + vector], logits + vector, NULL, block);
                    if (!other) continue;
                    project(other_logits, other, first_panel * VECTORS + at, block);
                    for (int vector = 0; vector < VECTORS; vector++)
                        absorb(&other_softmaxes[at + vector], other_logits + vector, logits + vector, block);
                }

            for (int64_t at = 0; at < vectors; at++) {
                int64_t place = (segment * panels + first_panel) * VECTORS + at;
                store(head, place, &softmaxes[at]);
                if (other) store(other, place, &other_softmaxes[at]);
            }
        }
}

/* Three patterns that public allocator benchmarks stress, and that the other workloads pass over. */
#include "workloads.h"

#include <stdatomic.h>

enum { MIXERS = 2, MIXER_BLOCKS = 4000, PARCEL = 250 };
static _Atomic(size_t **) parcels[MIXERS];

struct mixer {
    _Alignas(128) size_t index, steps;
    uint64_t sum;
};

static uint64_t drop_parcel(size_t **parcel) { return parcel ? drop_table(parcel, PARCEL) : 0; }

static void *mix_sizes(void *argument) {
    struct mixer *mixer = argument;
    size_t **own = new_table(MIXER_BLOCKS);
    uint64_t random = seed_for(mixer->index);
    for (size_t step = 0; step < mixer->steps; step++) {
        size_t **parcel = new_table(PARCEL);
        for (size_t i = 0; i < 2 * PARCEL; i++) {
            size_t **slot = &own[random_below(&random, MIXER_BLOCKS)];
            if (i % 2) {
                parcel[i / 2] = *slot;
                *slot = NULL;
            }
            mixer->sum += replace_block(slot, 8 + random_below(&random, 16 * KIB - 8));
        }
        /* The sender frees a parcel that its neighbour has not yet taken, so that neither waits. */
        mixer->sum += drop_parcel(atomic_exchange(&parcels[(mixer->index + 1) % MIXERS], parcel));
        mixer->sum += drop_parcel(atomic_exchange(&parcels[mixer->index], NULL));
    }
    mixer->sum += drop_table(own, MIXER_BLOCKS);
    return NULL;
}

/* Two threads replace blocks of every size up to 16 KiB, each as likely, and send half to the other to free. */
uint64_t mixed_sizes(double scale) {
    struct mixer mixers[MIXERS];
    uint64_t sum = 0;
    for (size_t i = 0; i < MIXERS; i++) mixers[i] = (struct mixer){.index = i, .steps = scaled(5000, scale)};
    run_threads(MIXERS, mix_sizes, mixers, sizeof *mixers);
    for (size_t i = 0; i < MIXERS; i++) sum += mixers[i].sum + drop_parcel(parcels[i]);
    return sum;
}

/* Sixteen buffers of 5 to 25 MiB. Each is zeroed by its owner, as a std::vector is, before the one that it replaces
 * is freed. */
uint64_t zeroed_buffers(double scale) {
    enum { LIVE = 16 };
    size_t **buffers = new_table(LIVE);
    uint64_t random = seed_for(0), sum = 0;
    for (size_t steps = scaled(150, scale); steps; steps--) {
        size_t **slot = &buffers[random_below(&random, LIVE)], size = 5 * MIB + random_below(&random, 20 * MIB);
        size_t *buffer = malloc(size);
        NEED(buffer);
        memset(buffer, 0, size);
        *buffer = size;
        sum += drop_block(*slot);
        *slot = buffer;
    }
    return sum + drop_table(buffers, LIVE);
}

/* Batches of 25 to 1,600 blocks of 16 to 64 bytes. Half a batch is freed in the order of its allocation, and the
 * other half in reverse. */
uint64_t tiny_batches(double scale) {
    enum { LONGEST = 1600 };
    size_t *batch[LONGEST];
    uint64_t sum = 0;
    for (size_t size = 16; size <= 64; size *= 2) {
        for (size_t count = 25; count <= LONGEST; count *= 4) {
            for (size_t repeats = scaled(4000000 / count, scale); repeats; repeats--) {
                for (size_t i = 0; i < count; i++) batch[i] = new_block(size);
                for (size_t i = 0; i < count / 2; i++) sum += drop_block(batch[i]);
                for (size_t i = count; i-- > count / 2;) sum += drop_block(batch[i]);
            }
        }
    }
    return sum;
}

/* Blocks whose cost lies in page faults and copies. */
#include "workloads.h"

/* A solver's work arrays of 1 to 25 MiB, each filled once. One in eight comes from calloc. */
uint64_t big_buffers(double scale) {
    enum { LIVE = 8 };
    size_t **arrays = new_table(LIVE);
    uint64_t random = seed_for(0), sum = 0;
    for (size_t steps = scaled(160, scale); steps; steps--) {
        size_t **slot = &arrays[random_below(&random, LIVE)], size = MIB + random_below(&random, 24 * MIB);
        sum += drop_block(*slot);
        size_t *array = steps % 8 ? malloc(size) : calloc(1, size);
        NEED(array);
        memset(array, (int)steps, size);
        *array = size;
        *slot = array;
    }
    return sum + drop_table(arrays, LIVE);
}

struct buffer {
    unsigned char *bytes;
    size_t length, capacity, final_length;
};

static void resize(struct buffer *buffer, size_t capacity) {
    buffer->bytes = realloc(buffer->bytes, capacity);
    NEED(buffer->bytes);
    buffer->capacity = capacity;
}

/* `spare` is the share of its length, in halves, that a full buffer grows by beyond its need. */
static void append(struct buffer *buffer, size_t count, size_t spare) {
    size_t length = buffer->length + count;
    if (length > buffer->capacity) resize(buffer, length + length * spare / 2);
    memset(buffer->bytes + buffer->length, (int)length, count);
    buffer->length = length;
}

/* Shrinks the buffer to fit, reads it and starts it again. */
static uint64_t finish(struct buffer *buffer) {
    if (!buffer->length) return 0;
    resize(buffer, buffer->length);
    uint64_t sum = buffer->bytes[0] + buffer->bytes[buffer->length / 2] + buffer->bytes[buffer->length - 1];
    free(buffer->bytes);
    *buffer = (struct buffer){0};
    return sum;
}

/* Appends to buffers that grow side by side: a third to their exact length, a third by half, and a
 * third by doubling. One ends at a length of `least` doubled less than `doublings` times. */
static uint64_t grow_side_by_side(size_t count, size_t appends, size_t longest_append, size_t least,
                                  unsigned doublings) {
    struct buffer *buffers = calloc(count, sizeof *buffers);
    NEED(buffers);
    uint64_t random = seed_for(count), sum = 0;
    while (appends--) {
        size_t index = random_below(&random, count);
        struct buffer *buffer = &buffers[index];
        if (!buffer->length) buffer->final_length = random_size(&random, least, doublings);
        append(buffer, 1 + random_below(&random, longest_append), index % 3);
        if (buffer->length >= buffer->final_length) sum += finish(buffer);
    }
    for (size_t i = 0; i < count; i++) sum += finish(&buffers[i]);
    free(buffers);
    return sum;
}

/* Strings of up to 16 KiB, messages of up to 1 MiB, and files of up to 32 MiB read in pieces. */
uint64_t realloc_growth(double scale) {
    return grow_side_by_side(600, scaled(3000000, scale), 48, 64, 8) +
           grow_side_by_side(30, scaled(150000, scale), 4 * KIB, 16 * KIB, 6) +
           grow_side_by_side(3, scaled(450, scale), MIB, 2 * MIB, 4);
}

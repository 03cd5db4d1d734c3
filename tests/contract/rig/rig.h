/* A domain on a device, and the steps that most cases take with it. */
#ifndef RIG_H
#define RIG_H

#include "cases.h"
#include "device.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

enum { REVOKE = RDMALLOC_REUSE_REVOKE, KEEP = RDMALLOC_REUSE_KEEP };
enum { LOCAL = RDMALLOC_LOCAL_WRITE, REMOTE = RDMALLOC_REMOTE_WRITE | RDMALLOC_REMOTE_READ };
#define LARGE (128 * KIB)

/* A case for each reuse policy, which the body knows as `reuse`. */
#define POLICY_CASE(name)                                                                                              \
    static void name(uint32_t reuse);                                                                                  \
    CASE(name##_under_revoke) { name(REVOKE); }                                                                        \
    CASE(name##_under_keep) { name(KEEP); }                                                                            \
    static void name(uint32_t reuse)

/* Block sizes from one byte to 40 MiB, or four of them if $FEW_SIZES is set, for a slow device.
 * Those below CERTAINLY_SMALL share their span with others. */
#define CERTAINLY_SMALL (8 * KIB)
#define FOR_SIZES_IN(size, from, below) for (size_t size = (from)-1; (size = next_size(size, below));)
#define FOR_EACH_SIZE(size) FOR_SIZES_IN(size, 1, SIZE_MAX)
#define FOR_EACH_SMALL_SIZE(size) FOR_SIZES_IN(size, 1, CERTAINLY_SMALL)
#define FOR_EACH_LARGE_SIZE(size) FOR_SIZES_IN(size, LARGE, SIZE_MAX)
size_t next_size(size_t after, size_t below);

#define EXPECT_OK(call)                                                                                                \
    do {                                                                                                               \
        int error_ = (call);                                                                                           \
        if (error_) FAIL("%s gave %s: %s", #call, strerror(error_), rdmalloc_last_error());                            \
    } while (0)
/* The call gives this errno value, and a text that contains `word`, in either letter case. */
#define EXPECT_ERROR(call, error, word)                                                                                \
    do {                                                                                                               \
        forget_last_error();                                                                                           \
        EXPECT_EQ(call, error);                                                                                        \
        if (!last_error_has(word)) FAIL("\"%s\" is missing from: %s", word, rdmalloc_last_error());                    \
    } while (0)
void forget_last_error(void);
bool last_error_has(const char *word);

struct rig {
    struct device *device;
    rdmalloc_domain *domain;
};

#define OPTIONS(...) (&(rdmalloc_options){.size = sizeof(rdmalloc_options), __VA_ARGS__})
#define POOL_OPTIONS(...) (&(rdmalloc_pool_options){.size = sizeof(rdmalloc_pool_options), __VA_ARGS__})
#define OPEN_RIG(...) open_rig(OPTIONS(__VA_ARGS__))
struct rig open_rig(const rdmalloc_options *options);
rdmalloc_domain_stats stats_of(struct rig rig);
rdmalloc_stats heap_stats(void);
rdmalloc_span_info span_of(const void *addr);

rdmalloc_lease lease_with(struct rig rig, const void *addr, size_t length, unsigned access, unsigned flags);
rdmalloc_lease lease_of(struct rig rig, const void *addr, size_t length, unsigned access);
/* Acquires and releases. */
rdmalloc_keys keys_of(struct rig rig, const void *addr, size_t length, unsigned access);
bool covers(const rdmalloc_keys *keys, const void *addr, size_t length);
/* Whether the device still reads this address through the key. */
bool key_opens(struct rig rig, const rdmalloc_keys *keys, const void *addr);

/* A block is marked at its start, middle and end, which keeps huge ones cheap. */
void mark(void *block, size_t length, unsigned char value);
bool is_marked(const void *block, size_t length, unsigned char value);
char *marked_block(size_t length, unsigned char value);
bool device_sees(struct rig rig, const rdmalloc_keys *keys, const void *block, size_t length, unsigned char value);
void device_marks(struct rig rig, const rdmalloc_keys *keys, void *block, size_t length, unsigned char value);
/* Acquires the block, and fails unless the device and the CPU see each other's writes. */
void expect_transfers(struct rig rig, void *block, size_t length);

/* free, as the body of a thread. */
void *free_it(void *block);
/* Runs the function on `count` threads that are all alive at once, each with its own element of `jobs`. */
void on_threads_at_once(size_t count, void *(*function)(void *), void *jobs, size_t job_size);

/* Allocates blocks of `size`, up to some tens of MiB, until one overlaps the range. Frees the others. */
char *allocate_over(const void *start, size_t length, size_t size);
/* The same for memory that may wait for the domain to make progress. Fails if it never comes back. */
char *reclaim(struct rig rig, const void *start, size_t size);
/* Fails if a block of any size lands in the range. */
void expect_withheld(const void *start, size_t length);

#endif

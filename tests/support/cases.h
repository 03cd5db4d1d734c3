/* Named test cases in C. Link with suite.sh's "${CASES[@]}", which has main, and run the program with suite.sh's
 * check_cases.
 *
 *   PROGRAM [FILE...]   runs the cases of these source files (names without .c), or all, each in its own process */
#ifndef CASES_H
#define CASES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define CASE(name)                                                                                                     \
    static void name(void);                                                                                            \
    __attribute__((constructor)) static void add_##name(void) { case_add(__FILE__, #name, name); }                     \
    static void name(void)

#define FAIL(...) case_fail(__FILE__, __LINE__, __VA_ARGS__)
#define EXPECT(condition) ((condition) ? (void)0 : FAIL("expected %s", #condition))
#define EXPECT_THAT(left, relation, right)                                                                             \
    do {                                                                                                               \
        intmax_t left_ = (intmax_t)(left), right_ = (intmax_t)(right);                                                 \
        if (!(left_ relation right_))                                                                                  \
            FAIL("expected %s %s %s, but got %jd and %jd", #left, #relation, #right, left_, right_);                   \
    } while (0)
#define EXPECT_EQ(left, right) EXPECT_THAT(left, ==, right)
/* For what another thread will do. The deadline only keeps a failure from hanging. */
#define EXPECT_SOON(condition)                                                                                         \
    for (int tries_ = 0; !(condition); sleep_ms(5))                                                                    \
        if (++tries_ > 4000) FAIL("waited in vain for %s", #condition)

void case_add(const char *file, const char *name, void (*run)(void));
__attribute__((noreturn, format(printf, 3, 4))) void case_fail(const char *file, int line, const char *format, ...);
__attribute__((noreturn, format(printf, 1, 2))) void case_skip(const char *format, ...);
/* What a failure should add to its message, such as the size that a loop has reached. */
__attribute__((format(printf, 1, 2))) void case_context(const char *format, ...);

/* Skips the case unless the kernel has the userfaultfd features that the notifier needs. */
void need_userfaultfd(void);

void sleep_ms(unsigned milliseconds);
/* Runs the function on a new thread, to that thread's end. */
void *on_another_thread(void *(*function)(void *), void *argument);
/* Runs the function in a child process, and fails unless it returns. */
void in_a_child(void (*function)(void *), void *argument);
/* A size in /proc/self/status, such as "VmRSS", in bytes. Neither this nor the next two allocate. */
size_t status_bytes(const char *field);
size_t thread_count(void);
size_t mapping_count(void);
/* How much of a mapped range is in memory, in whole pages. */
size_t resident_bytes(const void *start, size_t length);
/* Private anonymous memory, at the given place if that is not NULL. */
char *map_pages(void *place, size_t length);
size_t page_size(void);
bool overlap(const void *a, size_t a_length, const void *b, size_t b_length);
bool all_bytes_are(const void *start, size_t length, unsigned char value);
/* A repeatable sequence of 40-bit numbers. */
uint64_t next_random(uint64_t *state);

#ifdef __cplusplus
}
#endif

#endif

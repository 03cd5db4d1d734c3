/* The helpers of cases.h that look at the process and its memory. */
#include "cases.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

void sleep_ms(unsigned milliseconds) {
    struct timespec left = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    while (nanosleep(&left, &left) && errno == EINTR) continue;
}

void *on_another_thread(void *(*function)(void *), void *argument) {
    pthread_t thread;
    void *result;
    EXPECT_EQ(pthread_create(&thread, NULL, function, argument), 0);
    EXPECT_EQ(pthread_join(thread, &result), 0);
    return result;
}

static size_t status_number(const char *field) {
    char text[8192];
    int file = open("/proc/self/status", O_RDONLY);
    ssize_t length = read(file, text, sizeof text - 1);
    EXPECT(length > 0);
    close(file);
    text[length] = 0;
    const char *line = strstr(text, field);
    EXPECT(line);
    return strtoull(line + strlen(field) + 1, NULL, 10);
}

size_t status_bytes(const char *field) { return status_number(field) * KIB; }
size_t thread_count(void) { return status_number("Threads"); }

size_t mapping_count(void) {
    char text[4096];
    size_t lines = 0;
    int file = open("/proc/self/maps", O_RDONLY);
    EXPECT(file >= 0);
    for (ssize_t length; (length = read(file, text, sizeof text)) > 0;)
        while (length--) lines += text[length] == '\n';
    close(file);
    return lines;
}

size_t page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

size_t resident_bytes(const void *start, size_t length) {
    unsigned char present[4096];
    size_t page = page_size(), pages = 0;
    uintptr_t end = (uintptr_t)start + length;
    for (uintptr_t at = (uintptr_t)start & -page; at < end; at += sizeof present * page) {
        size_t count = (end - at + page - 1) / page;
        if (count > sizeof present) count = sizeof present;
        EXPECT_EQ(mincore((void *)at, count * page, present), 0);
        while (count--) pages += present[count] & 1;
    }
    return pages * page;
}

char *map_pages(void *place, size_t length) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0);
    char *pages = mmap(place, length, PROT_READ | PROT_WRITE, flags, -1, 0);
    EXPECT(pages != MAP_FAILED);
    return pages;
}

bool overlap(const void *a, size_t a_length, const void *b, size_t b_length) {
    return (uintptr_t)a < (uintptr_t)b + b_length && (uintptr_t)b < (uintptr_t)a + a_length;
}

bool all_bytes_are(const void *start, size_t length, unsigned char value) {
    const unsigned char *bytes = start;
    return !length || (bytes[0] == value && !memcmp(bytes, bytes + 1, length - 1));
}

uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 24;
}

/* The runner of cases.h. It prints a line for each case: pass, fail or skip, the name, and why or how long, between
 * tabs. */
#include "cases.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <regex.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MAX_CASES = 512, CANNOT_RUN = 77, SECONDS_A_CASE = 120 };

static struct test_case {
    char file[40];
    const char *name;
    void (*run)(void);
} cases[MAX_CASES];
static size_t case_count;
static char context[128];
/* Shared with the case's process, which leaves here why it failed or could not run. */
static struct { char text[1024]; } * reason;

void case_add(const char *file, const char *name, void (*run)(void)) {
    if (case_count == MAX_CASES) abort();
    const char *base = basename(file);
    struct test_case *added = &cases[case_count++];
    snprintf(added->file, sizeof added->file, "%.*s", (int)strcspn(base, "."), base);
    added->name = name;
    added->run = run;
}

#define FORMAT_INTO(text, format)                                                                                      \
    va_list arguments;                                                                                                 \
    va_start(arguments, format);                                                                                       \
    vsnprintf(text, sizeof text, format, arguments);                                                                   \
    va_end(arguments)

void case_context(const char *format, ...) { FORMAT_INTO(context, format); }

void case_skip(const char *format, ...) {
    FORMAT_INTO(reason->text, format);
    _exit(CANNOT_RUN);
}

void case_fail(const char *file, int line, const char *format, ...) {
    char text[700];
    FORMAT_INTO(text, format);
    if (!reason->text[0])
        snprintf(reason->text, sizeof reason->text, "%s:%d: %s%s%s", basename(file), line, text,
                 context[0] ? "; with " : "", context);
    _exit(1);
}

void need_userfaultfd(void) {
    enum { USER_MODE_ONLY = 1, WRITE_PROTECTION = 1 << 0, EXACT_ADDRESS = 1 << 11 };
    struct uffdio_api api = {.api = UFFD_API, .features = WRITE_PROTECTION | EXACT_ADDRESS};
    int file = syscall(SYS_userfaultfd, O_CLOEXEC | USER_MODE_ONLY);
    if (file < 0) case_skip("userfaultfd is absent or forbidden: %s", strerror(errno));
    if (ioctl(file, UFFDIO_API, &api) || !(api.features & WRITE_PROTECTION))
        case_skip("userfaultfd is older than Linux 5.18's, or lacks write protection");
    /* Not `close`, which is a cancellation point. */
    syscall(SYS_close, file);
}

/* Returns the wait status. */
static int run_child(void (*function)(void *), void *argument) {
    int status;
    fflush(NULL);
    pid_t child = fork();
    EXPECT(child >= 0);
    if (child == 0) {
        alarm(SECONDS_A_CASE);
        function(argument);
        exit(0);
    }
    while (waitpid(child, &status, 0) < 0) EXPECT_EQ(errno, EINTR);
    return status;
}

void in_a_child(void (*function)(void *), void *argument) { EXPECT_EQ(run_child(function, argument), 0); }

static void run_case(void *test) { ((struct test_case *)test)->run(); }

static bool is_chosen(const struct test_case *test, char **files, const char *label) {
    bool listed = !*files;
    for (; *files; files++) listed |= !strcmp(*files, test->file);
    const char *only = getenv("ONLY");
    if (!listed || !only) return listed;
    regex_t pattern;
    char name[256];
    snprintf(name, sizeof name, "%s: %s/%s", label, test->file, test->name);
    if (regcomp(&pattern, only, REG_EXTENDED | REG_NOSUB)) abort();
    bool matches = !regexec(&pattern, name, 0, NULL, 0);
    regfree(&pattern);
    return matches;
}

int main(int argc, char **argv) {
    const char *label = getenv("CASES_LABEL") ?: argv[0];
    /* So that each case starts with no block in use. */
    static char output[BUFSIZ];
    setvbuf(stdout, output, _IOLBF, sizeof output);
    reason = mmap(NULL, sizeof *reason, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (reason == MAP_FAILED) abort();
    for (int i = 1; i < argc; i++) {
        size_t found = 0;
        while (found < case_count && strcmp(cases[found].file, argv[i])) found++;
        if (found == case_count) printf("fail\t%s: %s\tno such file has cases\n", label, argv[i]);
    }
    for (struct test_case *test = cases; test < cases + case_count; test++) {
        if (!is_chosen(test, argv + 1, label)) continue;
        reason->text[0] = 0;
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        int status = run_child(run_case, test);
        clock_gettime(CLOCK_MONOTONIC, &end);
        if (!status) sprintf(reason->text, "%.2f s", end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) / 1e9);
        bool skipped = WIFEXITED(status) && WEXITSTATUS(status) == CANNOT_RUN;
        if (WIFSIGNALED(status)) strcpy(reason->text, strsignal(WTERMSIG(status)));
        printf("%s\t%s: %s/%s\t%s\n",
               !status   ? "pass"
               : skipped ? "skip"
                         : "fail",
               label, test->file, test->name, reason->text);
    }
    return 0;
}

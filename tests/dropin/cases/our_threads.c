/* rdmalloc's own threads come and go with their work, and wedge nothing. */
#include "cases.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <rdmalloc.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "forking.h"

static _Atomic int registrations, live_regions;

/* Both are cancellation points. */
static int add_region(void *context, void *addr, size_t length, unsigned access, rdmalloc_keys *keys) {
    (void)context, (void)addr, (void)length, (void)access, (void)keys;
    pthread_testcancel();
    registrations++;
    live_regions++;
    return 0;
}

static int drop_region(void *context, const rdmalloc_keys *keys) {
    (void)context, (void)keys;
    pthread_testcancel();
    live_regions--;
    return 0;
}

static rdmalloc_domain *open_with(rdmalloc_options options) {
    static const rdmalloc_backend backend = {sizeof backend, add_region, drop_region};
    rdmalloc_domain *domain;
    options.size = sizeof options;
    if (options.flags & RDMALLOC_NOTIFIER) need_userfaultfd();
    EXPECT_EQ(rdmalloc_domain_open(&backend, NULL, &options, &domain), 0);
    return domain;
}

#define OPEN(...) open_with((rdmalloc_options){__VA_ARGS__})

static void transfer(rdmalloc_domain *domain, void *buffer) {
    rdmalloc_lease lease;
    EXPECT_EQ(rdmalloc_acquire(domain, buffer, MIB, 0, &lease), 0);
    rdmalloc_release(&lease);
}

static bool is_cached(rdmalloc_domain *domain, void *buffer) {
    transfer(domain, buffer);
    int before = registrations;
    transfer(domain, buffer);
    return registrations == before;
}

CASE(a_process_that_registers_nothing_has_none) {
    use_the_heap();
    malloc_trim(0);
    EXPECT_EQ(thread_count(), 1);
}

CASE(they_are_gone_when_the_last_close_returns) {
    for (int i = 0; i < 300; i++) {
        rdmalloc_domain *plain = OPEN(), *watching = OPEN(.flags = RDMALLOC_NOTIFIER);
        EXPECT_EQ(thread_count(), 3);
        EXPECT_EQ(rdmalloc_domain_close(i % 2 ? plain : watching), 0);
        EXPECT_EQ(thread_count(), i % 2 ? 3 : 2);
        EXPECT_EQ(rdmalloc_domain_close(i % 2 ? watching : plain), 0);
        /* This asks for nothing but that the process has one thread, as a new user namespace does. */
        EXPECT_EQ(unshare(CLONE_VM), 0);
    }
}

CASE(the_setting_starts_and_ends_the_background_thread) {
    EXPECT_EQ(rdmalloc_set("RDMALLOC_BACKGROUND", "on"), 0);
    EXPECT_EQ(rdmalloc_domain_close(OPEN()), 0);
    EXPECT_EQ(thread_count(), 2);
    OPEN();
    EXPECT_EQ(rdmalloc_set("RDMALLOC_BACKGROUND", "off"), 0);
    EXPECT_EQ(thread_count(), 1);
    EXPECT_EQ(rdmalloc_set("RDMALLOC_BACKGROUND", "auto"), 0);
    EXPECT_EQ(thread_count(), 2);
}

CASE(they_work_again_for_the_next_domain) {
    char *pages = map_pages(NULL, MIB);
    for (int i = 0; i < 3; i++) {
        rdmalloc_domain *domain = OPEN(.flags = RDMALLOC_NOTIFIER | RDMALLOC_BACKGROUND);
        EXPECT(is_cached(domain, pages));
        map_pages(pages, MIB);
        EXPECT_SOON(live_regions == 0);
        EXPECT_EQ(rdmalloc_domain_close(domain), 0);
        /* With no reader, this must not wait for one. */
        map_pages(pages, MIB);
    }
}

static void *open_and_close(void *unused) {
    char *pages = map_pages(NULL, MIB);
    for (int i = 0; i < 200; i++) {
        rdmalloc_domain *domain = OPEN(.flags = RDMALLOC_NOTIFIER);
        transfer(domain, pages);
        map_pages(pages, MIB);
        int before = registrations;
        transfer(domain, pages);
        EXPECT_THAT(registrations, >, before);
        EXPECT_EQ(rdmalloc_domain_close(domain), 0);
    }
    return unused;
}

CASE(domains_open_and_close_on_several_threads_at_once) {
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT(threads); i++) EXPECT_EQ(pthread_create(&threads[i], NULL, open_and_close, NULL), 0);
    for (size_t i = 0; i < COUNT(threads); i++) EXPECT_EQ(pthread_join(threads[i], NULL), 0);
    EXPECT_SOON(thread_count() == 1);
}

static void *open_there(void *unused) { return unused ?: OPEN(.flags = RDMALLOC_NOTIFIER); }

CASE(they_outlive_the_thread_that_opened_the_domain) {
    on_another_thread(open_there, NULL);
    sleep_ms(50);
    EXPECT_SOON(thread_count() == 3);
}

/* The process's last thread runs the exit handlers, and leaves its name here. */
static __thread const char *thread_name = "one of rdmalloc's";
static char *last_thread;
static pthread_t main_thread;

static void note_last_thread(void) {
    sigset_t blocked;
    EXPECT(!pthread_sigmask(SIG_BLOCK, NULL, &blocked) && !sigismember(&blocked, SIGTERM));
    strcpy(last_thread, thread_name);
}

struct ending {
    void *(*survivor)(void *);
    rdmalloc_domain *domain;
    char *pages;
};

static void leave_by_pthread_exit(void *argument) {
    static struct ending ending;
    ending = *(struct ending *)argument;
    EXPECT(!atexit(note_last_thread) && !rdmalloc_set("RDMALLOC_BACKGROUND", "on"));
    ending.domain = OPEN(.flags = RDMALLOC_NOTIFIER);
    EXPECT(is_cached(ending.domain, ending.pages = map_pages(NULL, MIB)));
    pthread_t thread;
    main_thread = pthread_self(), thread_name = "main";
    if (ending.survivor) EXPECT_EQ(pthread_create(&thread, NULL, ending.survivor, &ending), 0);
    pthread_exit(NULL);
}

/* A process that our threads keep alive takes no signal but SIGKILL. */
static void expect_to_end_on(const char *name, void *(*survivor)(void *)) {
    last_thread = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int status = -1;
    pid_t child = fork();
    if (child == 0) leave_by_pthread_exit(&(struct ending){.survivor = survivor});
    for (int i = 0; i < 6000 && !waitpid(child, &status, WNOHANG); i++) sleep_ms(5);
    if (status == -1) kill(child, SIGKILL);
    if (WIFEXITED(status) && WEXITSTATUS(status) == 77) _exit(77);
    EXPECT_EQ(status, 0);
    if (strcmp(last_thread, name)) FAIL("the exit handlers ran on the thread '%s'", last_thread);
}

static void *only_outlive_main(void *unused) {
    thread_name = "survivor";
    EXPECT_EQ(pthread_join(main_thread, NULL), 0);
    return unused;
}

static void *go_on_transferring(void *argument) {
    struct ending *ending = only_outlive_main(argument);
    map_pages(ending->pages, MIB);
    int before = registrations;
    EXPECT(is_cached(ending->domain, ending->pages));
    EXPECT_EQ(registrations, before + 1);
    return NULL;
}

static pthread_key_t key;

static void allocate_in_every_round(void *value) {
    use_the_heap();
    pthread_setspecific(key, value);
}

static void *allocate_while_exiting(void *argument) {
    only_outlive_main(argument);
    EXPECT(!pthread_key_create(&key, allocate_in_every_round) && !pthread_setspecific(key, argument));
    return NULL;
}

CASE(a_process_ends_with_its_main_thread) { expect_to_end_on("main", NULL); }
CASE(a_process_ends_with_a_thread_that_never_called_us) { expect_to_end_on("survivor", only_outlive_main); }
CASE(a_process_ends_with_a_thread_that_started_ours_again) { expect_to_end_on("survivor", go_on_transferring); }
CASE(a_process_ends_with_a_thread_that_allocates_to_the_last) { expect_to_end_on("survivor", allocate_while_exiting); }

static int visit_region(void *visits, const rdmalloc_region_info *region) {
    pthread_testcancel();
    return *(int *)visits += !!region, 0;
}

static void *use_a_domain_while_cancelled(void *has_returned) {
    int visits = 0;
    FILE *sink = fopen("/dev/null", "w");
    EXPECT(sink && !setvbuf(sink, NULL, _IONBF, 0));
    pthread_cancel(pthread_self());
    rdmalloc_domain *domain = OPEN(.flags = RDMALLOC_NOTIFIER);
    char *block = malloc(MIB);
    transfer(domain, block), transfer(domain, map_pages(NULL, MIB));
    EXPECT(!rdmalloc_walk_regions(domain, visit_region, &visits) && visits == 2);
    free(block);
    EXPECT(!malloc_info(0, sink) && !rdmalloc_domain_close(domain) && live_regions == 0);
    *(bool *)has_returned = true;
    pthread_testcancel();
    return NULL;
}

CASE(no_call_on_a_domain_is_a_cancellation_point) {
    bool has_returned = false;
    EXPECT(on_another_thread(use_a_domain_while_cancelled, &has_returned) == PTHREAD_CANCELED && has_returned);
}

static rdmalloc_domain *busy_domain;

/* The background thread comes by every few milliseconds, and holds one lock while it takes the next. */
static void open_a_busy_domain(void) {
    EXPECT_EQ(rdmalloc_set("RDMALLOC_DECAY", "1ms"), 0);
    busy_domain = OPEN(.flags = RDMALLOC_BACKGROUND);
    transfer(busy_domain, malloc(MIB));
}

static void register_and_free(void) {
    char *block = malloc(MIB);
    transfer(busy_domain, block);
    free(block);
}

static void expect_an_inherited_domain(void) {
    EXPECT_EQ(rdmalloc_domain_flush(busy_domain), EPERM);
    use_the_heap();
}

CASE(a_signal_handler_forks_in_malloc_beside_our_threads) {
    open_a_busy_domain();
    fork_in_signal_handlers(use_the_heap, expect_an_inherited_domain);
}

CASE(a_signal_handler_forks_in_a_registration) {
    open_a_busy_domain();
    fork_in_signal_handlers(register_and_free, NULL);
}

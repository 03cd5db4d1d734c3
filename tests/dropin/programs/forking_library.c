/* A library whose constructor, which runs before a preloaded library's, installs fork handlers that take a lock. */
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void take(void) { pthread_mutex_lock(&lock); }
static void give_up(void) { pthread_mutex_unlock(&lock); }

__attribute__((constructor(101))) static void start(void) { pthread_atfork(take, give_up, give_up); }

pthread_mutex_t *lock_of_library(void) { return &lock; }

/* Loads a Rust library whose allocator is rdmalloc, and closes it while a thread that has used it still runs. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>

static void *use_and_close(void *path) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) return dlerror();
    int64_t (*registrations_for)(uint32_t) = dlsym(library, "registrations_for");
    if (!registrations_for || registrations_for(100) != 1) return (void *)"the library's Vec was not cached";
    if (dlclose(library)) return dlerror();
    /* The thread's exit handler is the library's code, and so is the background thread. */
    return dlopen(path, RTLD_NOW | RTLD_NOLOAD) ? NULL : (void *)"the library was unloaded";
}

int main(int argc, char **argv) {
    pthread_t thread;
    void *trouble = (void *)"usage: unload LIBRARY";
    if (argc == 2 && !pthread_create(&thread, NULL, use_and_close, argv[1])) pthread_join(thread, &trouble);
    if (trouble) fprintf(stderr, "%s\n", (char *)trouble);
    return trouble != NULL;
}

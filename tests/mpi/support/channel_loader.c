/* The example's channel.h through dlopen, as a language binding would load an MPI library. */
#include "../../../malloc-shim/examples/messaging/channel.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static void *find(const char *name) {
    static void *library;
    if (!library && !(library = dlopen("libchannel.so", RTLD_NOW | RTLD_LOCAL))) puts(dlerror()), exit(1);
    return dlsym(library, name);
}

#define LOADED(name) ((__typeof__(name) *)find(#name))

struct channel *channel_open(int socket) {
    return LOADED(channel_open)(socket);
}
void channel_send(struct channel *c, const void *buffer, size_t length) { LOADED(channel_send)(c, buffer, length); }
size_t channel_recv(struct channel *c, void *buffer, size_t room) { return LOADED(channel_recv)(c, buffer, room); }
void *channel_alloc_mem(struct channel *c, size_t length) { return LOADED(channel_alloc_mem)(c, length); }
void channel_free_mem(void *block) { LOADED(channel_free_mem)(block); }
struct channel_report channel_report(const struct channel *c) {
    return LOADED(channel_report)(c);
}
void channel_close(struct channel *c) { LOADED(channel_close)(c); }

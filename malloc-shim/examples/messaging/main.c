/* An application of channel.h, which does not name rdmalloc: one process sends, and its child checks every byte. */
#include "channel.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MESSAGES_A_BUFFER = 5 };

static struct channel *channel;
static bool sending;
static unsigned messages, corrupt;

static void use(unsigned char *buffer, size_t length) {
    if (!buffer) abort();
    for (int i = 0; i < MESSAGES_A_BUFFER; i++) {
        unsigned char value = ++messages % 255 + 1;
        memset(buffer, sending ? value : 0, length);
        if (sending) channel_send(channel, buffer, length);
        if (!sending && channel_recv(channel, buffer, length) != length) corrupt++;
        corrupt += buffer[0] != value || memcmp(buffer, buffer + 1, length - 1);
    }
}

int main(void) {
    static const size_t lengths[] = {1, 8 << 10, (8 << 10) + 1, 64 << 10, 256 << 10};
    int sockets[2], status = 0;
    pid_t child;
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) || (child = fork()) < 0) return perror("channel"), 1;
    sending = child != 0;
    close(sockets[!sending]);
    channel = channel_open(sockets[sending]);

    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        /* glibc unmaps blocks this large, and the next one gets new pages at the same address. */
        for (int round = 0; round < 3; round++) {
            void *buffer = malloc(round ? 40 << 20 : lengths[i]);
            use(buffer, lengths[i]);
            free(buffer);
        }
        void *registered = channel_alloc_mem(channel, lengths[i]);
        use(registered, lengths[i]);
        channel_free_mem(registered);
    }
    unsigned char on_the_stack[32 << 10];
    use(on_the_stack, sizeof on_the_stack);

    struct channel_report report = channel_report(channel);
    channel_close(channel);
    if (sending) wait(&status);
    printf("%s: messages=%u corrupt=%u registrations=%" PRIu64 " hits=%" PRIu64 " caches_malloc=%d\n",
           sending ? "sender" : "receiver", messages, corrupt, report.registrations, report.hits, report.caches_malloc);
    return corrupt || status;
}

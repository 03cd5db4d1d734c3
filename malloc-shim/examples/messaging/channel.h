/* Ordered, reliable messages between two processes: the point-to-point layer of an MPI library, in small.
 * One thread at a time may use a channel. A failure ends the process, as under MPI_ERRORS_ARE_FATAL. */
#ifndef CHANNEL_H
#define CHANNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct channel;

struct channel_report {
    bool caches_malloc; /* false if another allocator's blocks must be registered for every message */
    uint64_t registrations, hits;
};

/* socket is a stream to the peer, which calls this too. */
struct channel *channel_open(int socket);
/* Both return when the buffer may be used again. channel_recv returns the message's length. */
void channel_send(struct channel *channel, const void *buffer, size_t length);
size_t channel_recv(struct channel *channel, void *buffer, size_t room);
/* MPI_Alloc_mem and MPI_Free_mem. */
void *channel_alloc_mem(struct channel *channel, size_t length);
void channel_free_mem(void *block);
struct channel_report channel_report(const struct channel *channel);
void channel_close(struct channel *channel);

#endif

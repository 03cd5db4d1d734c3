/* Ordered, reliable messages between two processes: the point-to-point layer of an MPI library, in small.
 * One thread at a time may use a channel. A failure ends the process, as under MPI_ERRORS_ARE_FATAL. */
#ifndef CHANNEL_H
#define CHANNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { CHANNEL_MAX_RAILS = 4 };

struct channel;

struct channel_report {
    bool caches_malloc;           /* false if another allocator's blocks must be registered for every message */
    uint64_t registrations, hits; /* of all rails */
};

/* socket is a stream to the peer, which calls this too. */
struct channel *channel_open(int socket);
/* The same with a PD and a queue pair for each rail. A long message is striped over them. */
struct channel *channel_open_rails(int socket, unsigned rails);
/* Both return when the buffer may be used again. channel_recv returns the message's length. */
void channel_send(struct channel *channel, const void *buffer, size_t length);
size_t channel_recv(struct channel *channel, void *buffer, size_t room);
/* MPI_Alloc_mem and MPI_Free_mem. */
void *channel_alloc_mem(struct channel *channel, size_t length);
void channel_free_mem(void *block);
/* MPI_Win_attach and MPI_Win_detach, for memory that the application has mapped, such as a shared segment. */
void channel_attach(void *segment, size_t length);
void channel_detach(void *segment);
struct channel_report channel_report(const struct channel *channel);
void channel_close(struct channel *channel);

#endif

/* An application of channel.h on two rails. Two processes answer each other's long messages, from MPI_Alloc_mem's
 * blocks and from a segment that they share, and each says how many registrations that took. */
#include "../channel.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RAILS = 2, BUFFERS = 8, LONGEST = 64 << 10, SHARE = BUFFERS * LONGEST };

static struct channel *channel;
static int rank;
static unsigned messages, corrupt;

/* One message each way through the buffer. No two neighbouring bytes are equal, so a misplaced stripe shows. */
static void ping_pong(unsigned char *buffer, size_t length) {
    for (int sender = 0; sender < 2; sender++, messages++) {
        for (size_t i = 0; i < length; i++) buffer[i] = rank == sender ? 1 + (messages + i) % 251 : 0;
        if (rank == sender) channel_send(channel, buffer, length);
        bool is_right = rank == sender || channel_recv(channel, buffer, length) == length;
        for (size_t i = 0; i < length; i++) is_right &= buffer[i] == 1 + (messages + i) % 251;
        corrupt += !is_right;
    }
}

static uint64_t new_registrations(void) {
    static uint64_t known;
    uint64_t count = channel_report(channel).registrations - known;
    known += count;
    return count;
}

int main(void) {
    unsigned char *segment = mmap(NULL, 2 * SHARE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int ends[2], failure = 0;
    if (segment == MAP_FAILED || socketpair(AF_UNIX, SOCK_STREAM, 0, ends)) return perror("two rails"), 1;
    pid_t other = fork();
    if (other < 0) return perror("two rails"), 1;
    rank = other == 0;
    close(ends[!rank]);
    channel = channel_open_rails(ends[rank], RAILS);
    uint64_t for_pools = new_registrations();

    for (size_t i = 0; i < BUFFERS; i++) {
        void *block = channel_alloc_mem(channel, LONGEST - i * 7001);
        ping_pong(block, LONGEST - i * 7001);
        channel_free_mem(block);
    }
    uint64_t for_blocks = new_registrations();

    channel_attach(segment, 2 * SHARE);
    for (size_t i = 0; i < BUFFERS; i++) ping_pong(segment + rank * SHARE + i * LONGEST, LONGEST - i * 7001);
    uint64_t for_segment = new_registrations();
    channel_detach(segment);

    channel_close(channel);
    if (rank == 0) wait(&failure);
    printf("rank %d: messages=%u corrupt=%u; registrations: pools=%" PRIu64 " alloc_mem=%" PRIu64 " segment=%" PRIu64
           "\n",
           rank, messages, corrupt, for_pools, for_blocks, for_segment);
    return corrupt || failure;
}

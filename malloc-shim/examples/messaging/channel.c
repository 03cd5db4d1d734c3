/* Short messages are copied into packets from a pool. Long ones go by rendezvous: the sender offers a key, and the
 * receiver reads straight from the sender's buffer. There is no mallopt, no memory hook and no cache here. */
#include "channel.h"
#include "connection.h"

#include <rdmalloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EAGER_LIMIT = 8 << 10, MAX_READ = 1 << 30 };

struct packet {
    struct packet *next; /* in the queue of arrivals; it means nothing on the wire */
    enum { EAGER, OFFER, TAKEN } kind;
    uint32_t rkey;
    uint64_t addr, length;
    char payload[];
};

struct channel {
    struct connection connection;
    rdmalloc_domain *domain;
    rdmalloc_pool *packets, *user_memory;
    struct packet *posted[QUEUE_DEPTH], *arrivals, **last_arrival;
    unsigned unfinished; /* sends and reads */
    bool offer_taken;
};

static void must(int error) {
    if (!error) return;
    fprintf(stderr, "channel: %s\n", rdmalloc_last_error());
    exit(1);
}

static struct packet *new_packet(struct channel *channel, size_t payload, struct ibv_sge *bytes) {
    void *packet;
    rdmalloc_keys keys;
    must(rdmalloc_pool_alloc(channel->packets, sizeof(struct packet) + payload, 0, &packet, &keys));
    *bytes = (struct ibv_sge){(uintptr_t)packet, sizeof(struct packet) + payload, keys.lkey};
    return packet;
}

static void post_receive(struct channel *channel, unsigned slot) {
    struct ibv_sge bytes;
    channel->posted[slot] = new_packet(channel, EAGER_LIMIT, &bytes);
    struct ibv_recv_wr *refused, request = {.wr_id = slot, .sg_list = &bytes, .num_sge = 1};
    REQUIRE(!ibv_post_recv(channel->connection.qp, &request, &refused));
}

static void progress(struct channel *channel) {
    struct ibv_wc completion;
    if (!connection_poll(&channel->connection, &completion)) return;
    if (completion.opcode != IBV_WC_RECV) {
        channel->unfinished--;
        rdmalloc_free((void *)(uintptr_t)completion.wr_id);
        return;
    }
    struct packet *packet = channel->posted[completion.wr_id];
    post_receive(channel, completion.wr_id);
    if (packet->kind == TAKEN) {
        channel->offer_taken = true;
        rdmalloc_free(packet);
    } else {
        packet->next = NULL;
        *channel->last_arrival = packet;
        channel->last_arrival = &packet->next;
    }
}

/* wr_id is a packet to free on completion, or 0. */
static void post(struct channel *channel, struct ibv_send_wr request, struct ibv_sge bytes) {
    struct ibv_send_wr *refused;
    request.sg_list = &bytes;
    request.num_sge = 1;
    while (channel->unfinished == QUEUE_DEPTH) progress(channel);
    REQUIRE(!ibv_post_send(channel->connection.qp, &request, &refused));
    channel->unfinished++;
}

static void send_packet(struct channel *channel, const struct packet *header, const void *payload, size_t length) {
    struct ibv_sge bytes;
    struct packet *packet = new_packet(channel, length, &bytes);
    *packet = *header;
    if (length) memcpy(packet->payload, payload, length);
    post(channel, (struct ibv_send_wr){.wr_id = (uintptr_t)packet, .opcode = IBV_WR_SEND}, bytes);
}

/* Any buffer will do: heap memory is cached, and the rest is registered until the release. */
static rdmalloc_lease acquire(struct channel *channel, const void *buffer, size_t length, unsigned access) {
    rdmalloc_lease lease;
    must(rdmalloc_acquire(channel->domain, buffer, length, access, &lease));
    return lease;
}

void channel_send(struct channel *channel, const void *buffer, size_t length) {
    if (length <= EAGER_LIMIT) {
        send_packet(channel, &(struct packet){.kind = EAGER, .length = length}, buffer, length);
        return;
    }
    rdmalloc_lease lease = acquire(channel, buffer, length, RDMALLOC_REMOTE_READ);
    struct packet offer = {.kind = OFFER, .rkey = lease.keys.rkey, .addr = (uintptr_t)buffer, .length = length};
    channel->offer_taken = false;
    send_packet(channel, &offer, NULL, 0);
    while (!channel->offer_taken) progress(channel);
    rdmalloc_release(&lease);
}

static void take_offer(struct channel *channel, const struct packet *offer, char *buffer) {
    for (size_t done = 0, length; done < offer->length; done += length) {
        length = offer->length - done < MAX_READ ? offer->length - done : MAX_READ;
        rdmalloc_lease lease = acquire(channel, buffer + done, length, RDMALLOC_LOCAL_WRITE);
        struct ibv_send_wr read = {.opcode = IBV_WR_RDMA_READ, .wr.rdma = {offer->addr + done, offer->rkey}};
        post(channel, read, (struct ibv_sge){(uintptr_t)buffer + done, length, lease.keys.lkey});
        while (channel->unfinished) progress(channel);
        rdmalloc_release(&lease);
    }
    send_packet(channel, &(struct packet){.kind = TAKEN}, NULL, 0);
}

size_t channel_recv(struct channel *channel, void *buffer, size_t room) {
    while (!channel->arrivals) progress(channel);
    struct packet *packet = channel->arrivals;
    if (!(channel->arrivals = packet->next)) channel->last_arrival = &channel->arrivals;
    size_t length = packet->length;
    REQUIRE(length <= room);
    if (packet->kind == OFFER) take_offer(channel, packet, buffer);
    if (packet->kind == EAGER && length) memcpy(buffer, packet->payload, length);
    rdmalloc_free(packet);
    return length;
}

/* The peer can read the whole pool with the key of any offer from it. */
void *channel_alloc_mem(struct channel *channel, size_t length) {
    void *block;
    must(rdmalloc_pool_alloc(channel->user_memory, length, 0, &block, NULL));
    return block;
}

/* Not free, which may be another allocator's. */
void channel_free_mem(void *block) { rdmalloc_free(block); }

struct channel_report channel_report(const struct channel *channel) {
    rdmalloc_domain_stats stats = {.size = sizeof stats};
    must(rdmalloc_domain_get_stats(channel->domain, &stats));
    return (struct channel_report){rdmalloc_is_live(), stats.registrations, stats.hits};
}

static rdmalloc_pool *open_pool(struct channel *channel, unsigned access) {
    rdmalloc_pool *pool;
    must(rdmalloc_pool_open(channel->domain, &(rdmalloc_pool_options){sizeof(rdmalloc_pool_options), .access = access},
                            &pool));
    return pool;
}

struct channel *channel_open(int socket) {
    struct channel *channel = calloc(1, sizeof *channel);
    REQUIRE(channel);
    channel->last_arrival = &channel->arrivals;
    connection_open(&channel->connection, socket);
    must(rdmalloc_domain_open_verbs(channel->connection.pd, NULL, &channel->domain));
    channel->packets = open_pool(channel, RDMALLOC_LOCAL_WRITE);
    channel->user_memory = open_pool(channel, RDMALLOC_LOCAL_WRITE | RDMALLOC_REMOTE_READ);
    for (unsigned slot = 0; slot < QUEUE_DEPTH; slot++) post_receive(channel, slot);
    connection_meet(&channel->connection);
    return channel;
}

void channel_close(struct channel *channel) {
    while (channel->unfinished) progress(channel);
    REQUIRE(!channel->arrivals);
    connection_stop(&channel->connection);
    for (unsigned slot = 0; slot < QUEUE_DEPTH; slot++) rdmalloc_free(channel->posted[slot]);
    must(rdmalloc_pool_close(channel->packets));
    must(rdmalloc_pool_close(channel->user_memory));
    must(rdmalloc_domain_close(channel->domain));
    connection_close(&channel->connection);
    free(channel);
}

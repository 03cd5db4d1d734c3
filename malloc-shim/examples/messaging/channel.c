/* Short messages are copied into packets from a pool. Long ones go by rendezvous: the sender offers a key on each
 * rail, and the receiver reads a stripe over each, straight from the sender's buffer. There is no mallopt, no memory
 * hook and no cache here. */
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
    uint32_t rkeys[CHANNEL_MAX_RAILS];
    uint64_t addr, length;
    char payload[];
};

struct rail {
    struct connection connection;
    rdmalloc_domain *domain;
};

struct channel {
    struct rail rails[CHANNEL_MAX_RAILS]; /* packets take the first, which keeps them in order */
    unsigned rail_count, last_polled;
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
    REQUIRE(!ibv_post_recv(channel->rails[0].connection.qp, &request, &refused));
}

static void progress(struct channel *channel) {
    struct ibv_wc completion;
    channel->last_polled = (channel->last_polled + 1) % channel->rail_count;
    if (!connection_poll(&channel->rails[channel->last_polled].connection, &completion)) return;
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
static void post(struct channel *channel, unsigned rail, struct ibv_send_wr request, struct ibv_sge bytes) {
    struct ibv_send_wr *refused;
    request.sg_list = &bytes;
    request.num_sge = 1;
    while (channel->unfinished == QUEUE_DEPTH) progress(channel);
    REQUIRE(!ibv_post_send(channel->rails[rail].connection.qp, &request, &refused));
    channel->unfinished++;
}

static void send_packet(struct channel *channel, const struct packet *header, const void *payload, size_t length) {
    struct ibv_sge bytes;
    struct packet *packet = new_packet(channel, length, &bytes);
    *packet = *header;
    if (length) memcpy(packet->payload, payload, length);
    post(channel, 0, (struct ibv_send_wr){.wr_id = (uintptr_t)packet, .opcode = IBV_WR_SEND}, bytes);
}

/* Any buffer will do: heap, pool and attached memory is cached, and the rest is registered until the release. */
static rdmalloc_lease acquire(struct rail *rail, const void *buffer, size_t length, unsigned access, unsigned flags) {
    rdmalloc_lease lease;
    must(rdmalloc_acquire_with(rail->domain, buffer, length, access, flags, &lease));
    return lease;
}

static void release_all(struct channel *channel, rdmalloc_lease *leases) {
    for (unsigned rail = 0; rail < channel->rail_count; rail++) rdmalloc_release(&leases[rail]);
}

void channel_send(struct channel *channel, const void *buffer, size_t length) {
    if (length <= EAGER_LIMIT) {
        send_packet(channel, &(struct packet){.kind = EAGER, .length = length}, buffer, length);
        return;
    }
    rdmalloc_lease leases[CHANNEL_MAX_RAILS];
    struct packet offer = {.kind = OFFER, .addr = (uintptr_t)buffer, .length = length};
    for (unsigned rail = 0; rail < channel->rail_count; rail++) {
        leases[rail] = acquire(&channel->rails[rail], buffer, length, RDMALLOC_REMOTE_READ, 0);
        offer.rkeys[rail] = leases[rail].keys.rkey;
    }
    channel->offer_taken = false;
    send_packet(channel, &offer, NULL, 0);
    while (!channel->offer_taken) progress(channel);
    release_all(channel, leases);
}

static size_t min(size_t a, size_t b) { return a < b ? a : b; }

static void take_offer(struct channel *channel, const struct packet *offer, char *buffer) {
    size_t stripe = min((offer->length + channel->rail_count - 1) / channel->rail_count, MAX_READ);
    for (size_t done = 0; done < offer->length;) {
        rdmalloc_lease leases[CHANNEL_MAX_RAILS] = {0};
        for (unsigned rail = 0; rail < channel->rail_count && done < offer->length; rail++) {
            size_t length = min(offer->length - done, stripe);
            /* The key stays here, so one with more rights will do, as those of channel_alloc_mem's blocks have. */
            leases[rail] =
                acquire(&channel->rails[rail], buffer + done, length, RDMALLOC_LOCAL_WRITE, RDMALLOC_ACQUIRE_AT_LEAST);
            struct ibv_send_wr read = {.opcode = IBV_WR_RDMA_READ, .wr.rdma = {offer->addr + done, offer->rkeys[rail]}};
            post(channel, rail, read, (struct ibv_sge){(uintptr_t)buffer + done, length, leases[rail].keys.lkey});
            done += length;
        }
        while (channel->unfinished) progress(channel);
        release_all(channel, leases);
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

/* The peer can read more of the segment than was offered. */
void channel_attach(void *segment, size_t length) { must(rdmalloc_adopt(segment, length, NULL)); }

void channel_detach(void *segment) { must(rdmalloc_disown(segment)); }

struct channel_report channel_report(const struct channel *channel) {
    struct channel_report report = {.caches_malloc = rdmalloc_is_live()};
    for (unsigned rail = 0; rail < channel->rail_count; rail++) {
        rdmalloc_domain_stats stats = {.size = sizeof stats};
        must(rdmalloc_domain_get_stats(channel->rails[rail].domain, &stats));
        report.registrations += stats.registrations;
        report.hits += stats.hits;
    }
    return report;
}

/* A pool on the first so many rails. */
static rdmalloc_pool *open_pool(struct channel *channel, unsigned rails, unsigned access) {
    rdmalloc_pool *pool;
    rdmalloc_pool_options options = {.size = sizeof options, .access = access};
    must(rdmalloc_pool_open(channel->rails[0].domain, &options, &pool));
    for (unsigned rail = 1; rail < rails; rail++) must(rdmalloc_pool_attach(pool, channel->rails[rail].domain, access));
    return pool;
}

struct channel *channel_open_rails(int socket, unsigned rails) {
    struct channel *channel = calloc(1, sizeof *channel);
    REQUIRE(channel && rails >= 1 && rails <= CHANNEL_MAX_RAILS);
    channel->last_arrival = &channel->arrivals;
    for (; channel->rail_count < rails; channel->rail_count++) {
        struct rail *rail = &channel->rails[channel->rail_count];
        connection_open(&rail->connection, socket, channel->rail_count);
        must(rdmalloc_domain_open_verbs(rail->connection.pd, NULL, &rail->domain));
    }
    channel->packets = open_pool(channel, 1, RDMALLOC_LOCAL_WRITE);
    channel->user_memory = open_pool(channel, rails, RDMALLOC_LOCAL_WRITE | RDMALLOC_REMOTE_READ);
    for (unsigned slot = 0; slot < QUEUE_DEPTH; slot++) post_receive(channel, slot);
    connection_meet(&channel->rails[0].connection);
    return channel;
}

struct channel *channel_open(int socket) {
    return channel_open_rails(socket, 1);
}

void channel_close(struct channel *channel) {
    while (channel->unfinished) progress(channel);
    REQUIRE(!channel->arrivals);
    for (unsigned rail = 0; rail < channel->rail_count; rail++) connection_stop(&channel->rails[rail].connection);
    for (unsigned slot = 0; slot < QUEUE_DEPTH; slot++) rdmalloc_free(channel->posted[slot]);
    must(rdmalloc_pool_close(channel->packets));
    must(rdmalloc_pool_close(channel->user_memory));
    for (unsigned rail = 0; rail < channel->rail_count; rail++) {
        must(rdmalloc_domain_close(channel->rails[rail].domain));
        connection_close(&channel->rails[rail].connection);
    }
    free(channel);
}

// Each handle is released once, however its owner moves or fails.
#include "cases.h"

#include <cstring>
#include <poll.h>
#include <rdmalloc.hpp>
#include <type_traits>
#include <vector>

using rdmalloc::domain, rdmalloc::lease, rdmalloc::pool, std::errc;

static_assert(!std::is_copy_constructible_v<lease> && !std::is_copy_assignable_v<lease>);
static_assert(!std::is_copy_constructible_v<domain> && !std::is_copy_assignable_v<domain>);
static_assert(std::is_nothrow_move_constructible_v<lease> && std::is_nothrow_move_assignable_v<lease>);
static_assert(std::is_nothrow_move_constructible_v<domain> && std::is_nothrow_move_assignable_v<domain>);
static_assert(!std::is_move_constructible_v<pool>);

namespace {

struct counter {
    unsigned made = 0, live = 0;
    int refusal = 0;

    domain open(const rdmalloc_options &with = rdmalloc::options()) {
        return domain::open({sizeof(rdmalloc_backend), reg, dereg}, this, with);
    }

    static int reg(void *context, void *, size_t, unsigned, rdmalloc_keys *keys) {
        counter &self = *static_cast<counter *>(context);
        if (!self.refusal) keys->lkey = ++self.made, self.live++;
        return self.refusal;
    }

    static int dereg(void *context, const rdmalloc_keys *) {
        counter &self = *static_cast<counter *>(context);
        if (!self.refusal) self.live--;
        return self.refusal;
    }
};

size_t leases_of(const domain &in) {
    size_t count = 0;
    auto add = [](void *sum, const rdmalloc_region_info *region) {
        *static_cast<size_t *>(sum) += region->leases;
        return 0;
    };
    EXPECT_EQ(rdmalloc_walk_regions(in.get(), add, &count), 0);
    return count;
}

template <class Call> bool throws(errc code, const char *word, Call call) {
    try {
        call();
    } catch (const std::system_error &error) {
        return error.code() == code && std::strstr(error.what(), word);
    }
    return false;
}

} // namespace

CASE(a_lease_is_released_once_wherever_it_moves) {
    counter device;
    std::vector<char> buffer(MIB);
    domain nic = device.open();
    std::vector<lease> held;
    for (int i = 0; i < 100; i++) held.push_back(nic.acquire(buffer.data(), MIB, RDMALLOC_LOCAL_WRITE));
    EXPECT(leases_of(nic) == 100 && device.made == 1 && held[99].keys().lkey == 1);

    held[0] = std::move(held[1]);
    lease &same = held[0];
    held[0] = std::move(same);
    EXPECT(held[0] && !held[1] && !held[1].keys().lkey && leases_of(nic) == 99);
    held[0].reset();
    held[0].reset();
    rdmalloc_lease plain = held[2].detach();
    held.clear();
    EXPECT_EQ(leases_of(nic), 1);
    EXPECT_EQ(lease(plain).keys().lkey, 1);
    EXPECT(leases_of(nic) == 0 && device.live == 1);
}

CASE(a_revoke_kills_the_key_or_keeps_the_lease) {
    counter device;
    std::vector<char> buffer(MIB);
    domain nic = device.open();
    lease exact = nic.acquire(buffer.data() + 1, 10, RDMALLOC_REMOTE_WRITE, RDMALLOC_ACQUIRE_EXACT);
    EXPECT(exact.keys().addr == buffer.data() + 1 && exact.keys().length == 10);
    std::error_code error;
    device.refusal = EIO;
    exact.revoke(error);
    EXPECT(error == errc::io_error && exact && throws(errc::io_error, "", [&] { exact.revoke(); }));
    device.refusal = 0;
    exact.revoke(error);
    EXPECT(!error && !exact && device.live == 0);
    exact.revoke();
}

CASE(a_failure_has_its_errno_value_and_its_cause) {
    counter device;
    std::vector<char> buffer(MIB);
    domain nic = device.open();
    rdmalloc::options limits;
    limits.max_bytes = 64 * KIB;
    nic.set_limits(limits);
    EXPECT(throws(errc::not_enough_memory, "65536", [&] { (void)nic.acquire(buffer.data(), MIB, 0); }));

    std::error_code error;
    EXPECT(!nic.acquire(buffer.data(), MIB, 0, error) && error == errc::not_enough_memory);
    EXPECT(!nic.acquire(buffer.data(), 1, 0, RDMALLOC_ACQUIRE_TRY, error) && error.value() == EAGAIN);
    EXPECT(nic.acquire(buffer.data(), 1, 0, error) && !error);
    EXPECT(!nic.acquire(buffer.data(), 0, 0, error) && !error);

    EXPECT(!domain::open_verbs(nullptr, limits, error) && error == errc::invalid_argument);
    EXPECT(!domain::open({}, nullptr, limits, error) && error == errc::invalid_argument);
    EXPECT(throws(errc::invalid_argument, "", [] { domain::open_verbs(nullptr); }));
    EXPECT(throws(errc::bad_file_descriptor, "ring", [] { domain::open_io_uring(-1); }));
    EXPECT(throws(errc::invalid_argument, "domain", [] { domain().flush(); }));
    EXPECT(nic.stats().registrations == 1 && domain().stats().registrations == 0);
}

CASE(a_domain_closes_with_its_owner_unless_it_is_leased) {
    counter first, second;
    std::vector<char> buffer(MIB);
    domain nic = first.open();
    lease held = nic.acquire(buffer.data(), MIB, 0);
    std::error_code error;
    nic.close(error);
    EXPECT(error == errc::device_or_resource_busy && nic);
    held.reset();
    nic = second.open();
    EXPECT_EQ(first.live, 0);

    held = nic.acquire(buffer.data(), MIB, 0);
    nic = domain();
    EXPECT(second.live == 1 && held.keys().lkey == 1);
    held.reset();
    // The backend's context may have gone with the owner, so nothing calls it.
    buffer = std::vector<char>();
    rdmalloc_trim();
    EXPECT_EQ(second.live, 1);
}

CASE(a_domain_that_defers_waits_for_progress) {
    counter device;
    rdmalloc::options deferring;
    deferring.flags = RDMALLOC_DEFER;
    domain nic = device.open(deferring);
    nic.acquire(std::vector<char>(MIB).data(), MIB, 0).reset();
    EXPECT(nic.needs_progress() && device.live == 1);
    nic.progress();
    EXPECT(!nic.needs_progress() && device.live == 0);
}

CASE(a_clone_has_the_keys_and_the_data_and_its_end_wakes_the_loop) {
    counter device;
    rdmalloc::options deferring;
    deferring.flags = RDMALLOC_DEFER;
    domain nic = device.open(deferring);
    rdmalloc::hooks hooks;
    hooks.on_register = [](void *context, const rdmalloc_keys *, unsigned, void **data) { return *data = context, 0; };
    nic.set_hooks(hooks, &hooks);
    pollfd loop = {nic.progress_fd(), POLLIN, 0};

    char stack[100];
    lease clone = nic.acquire(stack, sizeof stack, 0).clone();
    EXPECT(clone.keys().lkey == 1 && clone.data() == &hooks && leases_of(nic) == 1 && poll(&loop, 1, 0) == 0);
    EXPECT(throws(errc::device_or_resource_busy, "regions", [&] { nic.set_hooks(hooks, nullptr); }));
    clone.reset();
    EXPECT_EQ(poll(&loop, 1, 0), 1);

    std::error_code error;
    EXPECT(!clone.clone(error) && !error && !clone.data());
    EXPECT(domain().progress_fd(error) == -1 && error == errc::invalid_argument);
}

CASE(containers_in_a_pool_are_born_registered) {
    counter device;
    domain nic = device.open();
    {
        pool eager(nic), other(nic);
        std::pmr::vector<std::pmr::vector<int>> rows(&eager);
        for (int i = 1; i <= 100; i++) rows.emplace_back(i, i);
        for (auto &row : rows) EXPECT_EQ(eager.keys(&row.back()).lkey, 1);
        EXPECT(device.made == 2 && eager == eager && eager != other);
        EXPECT(throws(errc::no_such_file_or_directory, "", [&] { other.keys(rows.data()); }));
        EXPECT(throws(errc::device_or_resource_busy, "block", [&] { eager.close(); }));

        for (size_t alignment = 1; alignment <= 64 * KIB; alignment *= 4)
            for (size_t size : {0, 1, 5000}) {
                void *block = eager.allocate(size, alignment);
                EXPECT(block && reinterpret_cast<uintptr_t>(block) % alignment == 0);
                eager.deallocate(block, size, alignment);
            }
    }
    EXPECT_EQ(device.live, 0);
    nic.close();
}

CASE(a_pool_that_cannot_grow_or_open_says_so) {
    counter device;
    domain nic = device.open();
    rdmalloc::pool_options capped;
    capped.initial_bytes = capped.max_bytes = MIB;
    pool eager(nic, capped);
    std::error_code error;
    EXPECT(!eager.allocate(2 * MIB, 1, error) && error == errc::not_enough_memory);
    try {
        std::pmr::vector<char> too_long(2 * MIB, &eager);
        FAIL("the pool grew past its cap");
    } catch (const std::bad_alloc &) {
        EXPECT(std::strstr(rdmalloc_last_error(), "max_bytes"));
    }

    device.refusal = EIO;
    pool empty(nic, capped, error);
    EXPECT(!empty && error == errc::io_error && throws(errc::io_error, "", [&] { pool again(nic); }));
    EXPECT(!empty.allocate(1, 1, error) && error == errc::invalid_argument);
    device.refusal = 0;
}

CASE(a_pool_serves_a_second_domain_and_shrinks) {
    counter one, two;
    two.made = 10;
    domain nic = one.open(), ring = two.open();
    pool eager(nic);
    eager.attach(ring, RDMALLOC_LOCAL_WRITE);
    std::error_code error;
    eager.attach(ring, 0, error);
    EXPECT(error == errc::file_exists);
    {
        std::pmr::vector<int> row(100, &eager);
        EXPECT(eager.keys_in(nic, row.data()).lkey == 1 && eager.keys_in(ring, row.data()).lkey == 11);
        EXPECT(!eager.keys_in(ring, &error, error).length && error == errc::no_such_file_or_directory);
        EXPECT_EQ(eager.trim(), 0);
    }
    EXPECT(eager.trim() == 2 * MIB && one.live + two.live == 0);
}

CASE(an_adopted_range_is_disowned_once) {
    using rdmalloc::adopted;
    static_assert(!std::is_copy_constructible_v<adopted> && std::is_nothrow_move_assignable_v<adopted>);
    counter device;
    domain in = device.open();
    char *segment = map_pages(nullptr, MIB);
    std::error_code error;
    {
        adopted first(segment, MIB), moved = std::move(first);
        EXPECT(!first && moved.get() == segment);
        EXPECT(throws(errc::file_exists, "adopted", [&] { adopted again(segment, 1); }));
        EXPECT(!adopted(segment, 1, rdmalloc::adopt_options(), error) && error == errc::file_exists);
        lease held = in.acquire(segment, 9, RDMALLOC_REMOTE_READ);
        EXPECT_EQ(in.acquire(segment + 99, 9, 0, RDMALLOC_ACQUIRE_AT_LEAST).keys().lkey, held.keys().lkey);
        moved.disown(error);
        EXPECT(moved && error == errc::device_or_resource_busy);
    }
    EXPECT(device.made == 1 && device.live == 0);
    adopted again(segment, MIB);
    again.disown();
    EXPECT(!again);
}

CASE(an_adoption_ends_with_its_owner_though_its_domain_defers) {
    counter device;
    rdmalloc::options deferring;
    deferring.flags = RDMALLOC_DEFER;
    domain in = device.open(deferring);
    char *segment = map_pages(nullptr, MIB);
    {
        rdmalloc::adopted range(segment, MIB);
        in.acquire(segment, 9, 0).reset();
    }
    for (unsigned key = 2; key < 5; key++) EXPECT_EQ(in.acquire(segment, 9, 0).keys().lkey, key);
}

CASE(a_shared_pool_names_its_file) {
    counter device;
    domain nic = device.open();
    rdmalloc::pool_options shared;
    shared.flags = RDMALLOC_POOL_SHARED;
    pool segment(nic, shared), plain(nic);
    std::pmr::vector<char> bytes(MIB, &segment);
    EXPECT(segment.file(&bytes[7]).offset == 7 && segment.file(&bytes[7]).fd == segment.file().fd);
    std::error_code error;
    EXPECT(plain.file(nullptr, error).fd == -1 && error == errc::invalid_argument);
}

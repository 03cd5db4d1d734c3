// rdmalloc for C++17: domains, leases, pools and adopted ranges that own their handles. rdmalloc.h has each call's
// contract.
//
// A call that can fail has two forms, as in <filesystem>. One takes a std::error_code, which it sets to the errno
// value or clears; rdmalloc_last_error() then names the cause. The other throws a std::system_error with both, or
// without exceptions prints them and aborts.
//
// SPDX-License-Identifier: MIT OR Apache-2.0
#ifndef RDMALLOC_HPP
#define RDMALLOC_HPP

#include "rdmalloc.h"

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory_resource>
#include <new>
#include <system_error>
#include <utility>

namespace rdmalloc {

namespace detail {

// Stores a C call's status, and says whether it succeeded.
inline bool report(int status, std::error_code &error) noexcept {
    error = status ? std::error_code(status, std::generic_category()) : std::error_code();
    return !status;
}

template <class Exception> [[noreturn]] void raise([[maybe_unused]] const Exception &exception) {
#ifdef __cpp_exceptions
    throw exception;
#else
    std::fprintf(stderr, "rdmalloc: %s\n", rdmalloc_last_error());
    std::abort();
#endif
}

inline void check(int status) {
    if (status) raise(std::system_error(status, std::generic_category(), rdmalloc_last_error()));
}

// A C struct that begins with its size, with every other field at its default.
template <class Struct> struct sized : Struct {
    sized() noexcept : Struct{} { this->size = sizeof(Struct); }
};

} // namespace detail

using options = detail::sized<rdmalloc_options>;
using hooks = detail::sized<rdmalloc_hooks>;
using adopt_options = detail::sized<rdmalloc_adopt_options>;
using pool_options = detail::sized<rdmalloc_pool_options>;

// Keeps a region registered until it is destroyed. An empty lease has zero keys.
class [[nodiscard]] lease {
  public:
    lease() noexcept = default;
    // Takes over a lease of the C interface.
    explicit lease(const rdmalloc_lease &held) noexcept : held_(held) {}
    lease(lease &&other) noexcept : held_(other.detach()) {}
    lease &operator=(lease other) noexcept {
        std::swap(held_, other.held_);
        return *this;
    }
    ~lease() { rdmalloc_release(&held_); }

    // False if it is empty, as a lease on no bytes is too.
    explicit operator bool() const noexcept { return held_.keys.length != 0; }
    rdmalloc_keys keys() const noexcept { return held_.keys; }
    // What the domain's on_register hook stored for its region, or nullptr.
    void *data() const noexcept { return rdmalloc_lease_data(&held_); }

    // Another lease with the same keys, which ends independently. After an error it is empty.
    lease clone() const {
        lease second;
        detail::check(rdmalloc_lease_clone(&held_, &second.held_));
        return second;
    }
    lease clone(std::error_code &error) const noexcept {
        lease second;
        detail::report(rdmalloc_lease_clone(&held_, &second.held_), error);
        return second;
    }

    // Releases it now. The region stays cached.
    void reset() noexcept { *this = lease(); }

    // Releases it and deregisters its region, so that the key is dead. After an error it is still held.
    void revoke() { detail::check(try_revoke()); }
    void revoke(std::error_code &error) noexcept { detail::report(try_revoke(), error); }

    // Leaves it empty, and its release to the caller.
    [[nodiscard]] rdmalloc_lease detach() noexcept { return std::exchange(held_, {}); }

  private:
    friend class domain;

    int try_revoke() noexcept {
        int status = rdmalloc_release_revoke(&held_);
        if (!status) held_ = {};
        return status;
    }

    rdmalloc_lease held_{};
};

// One place to register with. Destroy it after its leases and pools, and before its PD, ring or context.
// If it cannot close then, the regions that are left keep their pages for good, and its backend and hooks are never
// called again. So where it may be "not yet" or another thread's, call close() until that succeeds.
class domain {
  public:
    domain() noexcept = default;
    // Takes over a domain of the C interface.
    explicit domain(rdmalloc_domain *handle) noexcept : handle_(handle) {}
    domain(domain &&other) noexcept : handle_(other.detach()) {}
    domain &operator=(domain other) noexcept {
        std::swap(handle_, other.handle_);
        return *this;
    }
    ~domain() {
        if (handle_) rdmalloc_domain_abandon(handle_);
    }

    static domain open(const rdmalloc_backend &backend, void *context, const rdmalloc_options &with = options()) {
        domain opened;
        detail::check(rdmalloc_domain_open(&backend, context, &with, &opened.handle_));
        return opened;
    }
    static domain open(const rdmalloc_backend &backend, void *context, const rdmalloc_options &with,
                       std::error_code &error) noexcept {
        domain opened;
        detail::report(rdmalloc_domain_open(&backend, context, &with, &opened.handle_), error);
        return opened;
    }

    static domain open_verbs(ibv_pd *pd, const rdmalloc_options &with = options()) {
        domain opened;
        detail::check(rdmalloc_domain_open_verbs(pd, &with, &opened.handle_));
        return opened;
    }
    static domain open_verbs(ibv_pd *pd, const rdmalloc_options &with, std::error_code &error) noexcept {
        domain opened;
        detail::report(rdmalloc_domain_open_verbs(pd, &with, &opened.handle_), error);
        return opened;
    }

    // With no slots it makes the ring's buffer table.
    static domain open_io_uring(int ring_fd, unsigned first_slot = 0, unsigned slots = 0,
                                const rdmalloc_options &with = options()) {
        domain opened;
        detail::check(rdmalloc_domain_open_io_uring(ring_fd, first_slot, slots, &with, &opened.handle_));
        return opened;
    }
    static domain open_io_uring(int ring_fd, unsigned first_slot, unsigned slots, const rdmalloc_options &with,
                                std::error_code &error) noexcept {
        domain opened;
        detail::report(rdmalloc_domain_open_io_uring(ring_fd, first_slot, slots, &with, &opened.handle_), error);
        return opened;
    }

    // After an error the lease is empty.
    lease acquire(const void *addr, std::size_t length, unsigned access, unsigned flags = 0) const {
        lease acquired;
        detail::check(try_acquire(addr, length, access, flags, acquired));
        return acquired;
    }
    lease acquire(const void *addr, std::size_t length, unsigned access, unsigned flags,
                  std::error_code &error) const noexcept {
        lease acquired;
        detail::report(try_acquire(addr, length, access, flags, acquired), error);
        return acquired;
    }
    lease acquire(const void *addr, std::size_t length, unsigned access, std::error_code &error) const noexcept {
        return acquire(addr, length, access, 0, error);
    }

    void set_limits(const rdmalloc_options &limits) { detail::check(rdmalloc_domain_set_limits(handle_, &limits)); }
    void set_limits(const rdmalloc_options &limits, std::error_code &error) noexcept {
        detail::report(rdmalloc_domain_set_limits(handle_, &limits), error);
    }

    // Before its first acquire or pool. The hooks must not throw.
    void set_hooks(const rdmalloc_hooks &with, void *context) {
        detail::check(rdmalloc_domain_set_hooks(handle_, &with, context));
    }
    void set_hooks(const rdmalloc_hooks &with, void *context, std::error_code &error) noexcept {
        detail::report(rdmalloc_domain_set_hooks(handle_, &with, context), error);
    }

    void flush() { detail::check(rdmalloc_domain_flush(handle_)); }
    void flush(std::error_code &error) noexcept { detail::report(rdmalloc_domain_flush(handle_), error); }

    void progress() { detail::check(rdmalloc_domain_progress(handle_)); }
    void progress(std::error_code &error) noexcept { detail::report(rdmalloc_domain_progress(handle_), error); }
    bool needs_progress() const noexcept { return handle_ && rdmalloc_domain_needs_progress(handle_); }

    // Readable while it needs progress. It is the domain's, so only wait on it. After an error it is -1.
    int progress_fd() const {
        int fd = -1;
        detail::check(rdmalloc_domain_progress_fd(handle_, &fd));
        return fd;
    }
    int progress_fd(std::error_code &error) const noexcept {
        int fd = -1;
        detail::report(rdmalloc_domain_progress_fd(handle_, &fd), error);
        return fd;
    }

    // All zeros if it is empty, where the C call would sum every domain.
    rdmalloc_domain_stats stats() const {
        detail::sized<rdmalloc_domain_stats> counts;
        if (handle_) detail::check(rdmalloc_domain_get_stats(handle_, &counts));
        return counts;
    }
    rdmalloc_domain_stats stats(std::error_code &error) const noexcept {
        detail::sized<rdmalloc_domain_stats> counts;
        detail::report(handle_ ? rdmalloc_domain_get_stats(handle_, &counts) : 0, error);
        return counts;
    }

    // Leaves it empty, or after an error still open.
    void close() { detail::check(try_close()); }
    void close(std::error_code &error) noexcept { detail::report(try_close(), error); }

    explicit operator bool() const noexcept { return handle_ != nullptr; }
    rdmalloc_domain *get() const noexcept { return handle_; }
    // Leaves it empty, and its close to the caller.
    [[nodiscard]] rdmalloc_domain *detach() noexcept { return std::exchange(handle_, nullptr); }

  private:
    int try_acquire(const void *addr, std::size_t length, unsigned access, unsigned flags, lease &into) const noexcept {
        return flags ? rdmalloc_acquire_with(handle_, addr, length, access, flags, &into.held_)
                     : rdmalloc_acquire(handle_, addr, length, access, &into.held_);
    }

    int try_close() noexcept {
        int status = handle_ ? rdmalloc_domain_close(handle_) : 0;
        if (!status) handle_ = nullptr;
        return status;
    }

    rdmalloc_domain *handle_ = nullptr;
};

// A range of yours that every domain caches until this is destroyed. Destroy it after its leases and pools, and before
// its memory. Keys that cannot die then open the old pages until they can; disown() says whether all are dead.
class [[nodiscard]] adopted {
  public:
    adopted() noexcept = default;
    adopted(const void *addr, std::size_t length, const rdmalloc_adopt_options &with = adopt_options()) : start_(addr) {
        detail::check(rdmalloc_adopt(addr, length, &with));
    }
    // After an error it is empty.
    adopted(const void *addr, std::size_t length, const rdmalloc_adopt_options &with, std::error_code &error) noexcept
        : start_(detail::report(rdmalloc_adopt(addr, length, &with), error) ? addr : nullptr) {}
    adopted(adopted &&other) noexcept : start_(other.detach()) {}
    adopted &operator=(adopted other) noexcept {
        std::swap(start_, other.start_);
        return *this;
    }
    ~adopted() {
        if (start_) rdmalloc_abandon(start_);
    }

    // Leaves it empty, or after an error still adopted.
    void disown() { detail::check(try_disown()); }
    void disown(std::error_code &error) noexcept { detail::report(try_disown(), error); }

    explicit operator bool() const noexcept { return start_ != nullptr; }
    const void *get() const noexcept { return start_; }
    // Leaves it empty, and rdmalloc_disown to the caller.
    [[nodiscard]] const void *detach() noexcept { return std::exchange(start_, nullptr); }

  private:
    int try_disown() noexcept {
        int status = start_ ? rdmalloc_disown(start_) : 0;
        if (!status) start_ = nullptr;
        return status;
    }

    const void *start_ = nullptr;
};

// Memory that is born registered, for any std::pmr container. Containers keep its address, so it cannot move.
// If it still has a block or a lease when it is destroyed, it stays open for good, and its domains cannot close.
class pool final : public std::pmr::memory_resource {
  public:
    explicit pool(const domain &in, const rdmalloc_pool_options &with = pool_options()) {
        detail::check(rdmalloc_pool_open(in.get(), &with, &handle_));
    }
    // After an error it is empty, and refuses to allocate.
    pool(const domain &in, const rdmalloc_pool_options &with, std::error_code &error) noexcept {
        detail::report(rdmalloc_pool_open(in.get(), &with, &handle_), error);
    }
    pool(const pool &) = delete;
    pool &operator=(const pool &) = delete;
    ~pool() override { try_close(); }

    // Registers it, as it is and as it grows, in one more domain.
    void attach(const domain &to, unsigned access) { detail::check(rdmalloc_pool_attach(handle_, to.get(), access)); }
    void attach(const domain &to, unsigned access, std::error_code &error) noexcept {
        detail::report(rdmalloc_pool_attach(handle_, to.get(), access), error);
    }

    // The first form throws std::bad_alloc, as containers expect. The second gives nullptr and the errno value.
    using std::pmr::memory_resource::allocate;
    [[nodiscard]] void *allocate(std::size_t bytes, std::size_t alignment, std::error_code &error) noexcept {
        void *block;
        return detail::report(rdmalloc_pool_alloc(handle_, bytes, alignment, &block, nullptr), error) ? block : nullptr;
    }

    // The keys of any address in one of its blocks, with no backend call.
    rdmalloc_keys keys(const void *addr) const {
        rdmalloc_keys found{};
        detail::check(rdmalloc_pool_keys(handle_, addr, &found));
        return found;
    }
    rdmalloc_keys keys(const void *addr, std::error_code &error) const noexcept {
        rdmalloc_keys found{};
        detail::report(rdmalloc_pool_keys(handle_, addr, &found), error);
        return found;
    }
    // The same in any domain that it serves.
    rdmalloc_keys keys_in(const domain &in, const void *addr) const {
        rdmalloc_keys found{};
        detail::check(rdmalloc_pool_keys_in(handle_, in.get(), addr, &found));
        return found;
    }
    rdmalloc_keys keys_in(const domain &in, const void *addr, std::error_code &error) const noexcept {
        rdmalloc_keys found{};
        detail::report(rdmalloc_pool_keys_in(handle_, in.get(), addr, &found), error);
        return found;
    }

    // A shared pool's memfd, which closes with it, and where any address in one of its blocks lies in that.
    struct file_place {
        int fd = -1;
        std::uint64_t offset = 0;
    };
    file_place file(const void *addr = nullptr) const {
        file_place found;
        detail::check(rdmalloc_pool_fd(handle_, addr, &found.fd, addr ? &found.offset : nullptr));
        return found;
    }
    file_place file(const void *addr, std::error_code &error) const noexcept {
        file_place found;
        detail::report(rdmalloc_pool_fd(handle_, addr, &found.fd, addr ? &found.offset : nullptr), error);
        return found;
    }

    // Gives back every chunk that has no block in use, and returns their bytes.
    std::size_t trim() noexcept { return rdmalloc_pool_trim(handle_); }

    // Leaves it empty, or after an error still open.
    void close() { detail::check(try_close()); }
    void close(std::error_code &error) noexcept { detail::report(try_close(), error); }

    explicit operator bool() const noexcept { return handle_ != nullptr; }
    rdmalloc_pool *get() const noexcept { return handle_; }

  private:
    void *do_allocate(std::size_t bytes, std::size_t alignment) override {
        void *block;
        if (rdmalloc_pool_alloc(handle_, bytes, alignment, &block, nullptr)) detail::raise(std::bad_alloc());
        return block;
    }
    // Not free, which is another allocator's unless rdmalloc_is_live().
    void do_deallocate(void *block, std::size_t, std::size_t) override { rdmalloc_free(block); }
    bool do_is_equal(const std::pmr::memory_resource &other) const noexcept override { return this == &other; }

    int try_close() noexcept {
        int status = handle_ ? rdmalloc_pool_close(handle_) : 0;
        if (!status) handle_ = nullptr;
        return status;
    }

    rdmalloc_pool *handle_ = nullptr;
};

} // namespace rdmalloc

#endif

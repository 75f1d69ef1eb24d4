#pragma once

#include <cstdint>
#include <memory>

#include "base/shared_pages.h"

namespace cushadow {

// The latest `Capacity` values, each known by how many came before it. Not thread-safe.
template <class T, size_t Capacity>
class Ring {
 public:
  Ring() = default;
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring() { std::destroy_n(pages_.span().data(), end_ - begin()); }

  uint64_t begin() const { return end_ < Capacity ? 0 : end_ - Capacity; }
  uint64_t end() const { return end_; }
  T& operator[](uint64_t number) const { return pages_.span()[number % Capacity]; }

  void Push(T value) { Emplace(std::move(value)); }

  template <class... Members>
  void Emplace(Members&&... members) {
    T* place = &pages_.span()[end_ % Capacity];
    if (end_++ >= Capacity) std::destroy_at(place);
    new (place) T{std::forward<Members>(members)...};
    // A ring is far larger than the caches.
    const auto* soon = reinterpret_cast<const char*>(&(*this)[end_ + 1]);
    for (size_t at = 0; at < sizeof(T); at += kCacheLineBytes) __builtin_prefetch(soon + at, 1);
  }

 private:
  SharedPages<T> pages_{Capacity};
  uint64_t end_ = 0;
};

}  // namespace cushadow

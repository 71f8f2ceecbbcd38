// A span over structs that may be longer in the library than in the program, which was built against older
// headers.
#pragma once

#include <cstddef>
#include <iterator>

namespace aprhost {

// Borrows the items.
template <class Item>
class ListView {
 public:
  class Iterator {
   public:
    using iterator_category = std::forward_iterator_tag;
    using value_type = Item;
    using difference_type = std::ptrdiff_t;
    using pointer = const Item*;
    using reference = const Item&;

    Iterator() = default;
    Iterator(const std::byte* item, size_t item_bytes) : item_(item), item_bytes_(item_bytes) {}

    const Item* operator->() const { return reinterpret_cast<const Item*>(item_); }
    const Item& operator*() const { return *operator->(); }
    Iterator& operator++() { return *this = Iterator(item_ + item_bytes_, item_bytes_); }
    Iterator operator++(int) {
      const Iterator before = *this;
      ++*this;
      return before;
    }
    bool operator==(const Iterator& other) const { return item_ == other.item_; }

   private:
    const std::byte* item_ = nullptr;
    size_t item_bytes_ = 0;
  };

  ListView() = default;
  ListView(const Item* first, size_t count, size_t item_bytes)
      : first_(reinterpret_cast<const std::byte*>(first)), count_(count), item_bytes_(item_bytes) {}

  size_t size() const { return count_; }
  bool empty() const { return count_ == 0; }
  const Item& operator[](size_t index) const { return *from(index); }
  Iterator begin() const { return from(0); }
  Iterator end() const { return from(count_); }

 private:
  Iterator from(size_t index) const { return {first_ + index * item_bytes_, item_bytes_}; }

  const std::byte* first_ = nullptr;
  size_t count_ = 0;
  size_t item_bytes_ = 0;
};

}  // namespace aprhost

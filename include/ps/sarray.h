// The array type in which keys and values travel.
#ifndef PS_SARRAY_H_
#define PS_SARRAY_H_

#include <string.h>

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <new>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "ps/internal/utils.h"
#include "ps/range.h"

namespace ps {
inline namespace rs {

/// The kind of memory that an array lies in, or is bound for.
enum DeviceType { UNK, CPU, GPU };
constexpr const char* DeviceTypeName[] = {"UNK", "CPU", "GPU"};

namespace ext {
namespace detail {
struct ArrayAccess;
}  // namespace detail
}  // namespace ext

/// An array of plain values whose copies share storage, as copies of a pointer do. Each copy has its own
/// size.
///
/// Writes within the capacity are seen by every array that shares the storage. Growing beyond it moves this
/// array alone to new storage. Copies, moves, conversions, views, `segment` and `clear` never allocate.
template <typename V>
class SArray {
 public:
  // Not `= default` or `constexpr`, for which GCC zeroes a `KVPairs` with an instruction that is slow to
  // start.
  SArray() noexcept {}  // NOLINT(modernize-use-equals-default)
  SArray(const SArray&) = default;
  SArray& operator=(const SArray&) = default;
  ~SArray() = default;

  /// Moves leave the source empty.
  SArray(SArray&& other) noexcept { *this = std::move(other); }
  SArray& operator=(SArray&& other) noexcept {
    if (this == &other) return *this;
    CopyDevices(other);
    std::shared_ptr<V> storage = std::move(other.ptr_);
    const size_t size = other.size_;
    const size_t capacity = other.capacity_;
    // First, since the storage that this array lets go of may be what keeps `other` alive.
    other.clear();
    Point(std::move(storage), size, capacity);
    return *this;
  }

  /// `size` elements equal to `val`.
  explicit SArray(size_t size, V val = V()) { resize(size, val); }

  /// The same bytes as another element type. They must make a whole number of elements.
  template <typename W>
  explicit SArray(const SArray<W>& other) {
    *this = other;
  }
  template <typename W>
  SArray& operator=(const SArray<W>& other) {
    const size_t bytes = other.size() * sizeof(W);
    CHECK(bytes % sizeof(V) == 0) << "an SArray of " << bytes << " bytes cannot be read as elements of "
                                  << sizeof(V) << " bytes";
    CopyDevices(other);
    Point(std::shared_ptr<V>(other.ptr(), reinterpret_cast<V*>(other.data())), bytes / sizeof(V),
          other.capacity() * sizeof(W) / sizeof(V));
    return *this;
  }

  /// A view of the caller's memory. If `deletable`, the last array to share it calls `delete[]`.
  SArray(V* data, size_t size, bool deletable = false) : SArray(data, size, CPU, 0, CPU, 0, deletable) {}

  /// A view of the caller's memory on the device `src`. The device `dst` is only told to the receiver.
  SArray(V* data, size_t size, DeviceType src_device_type, int src_device_id, DeviceType dst_device_type,
         int dst_device_id, bool deletable = false) {
    CHECK(!deletable || src_device_type == CPU) << "an SArray can delete only CPU memory";
    // A view aliases an empty owner, which needs no control block.
    Point(deletable ? Owning(data) : std::shared_ptr<V>(std::shared_ptr<V>(), data), size, size);
    SetDevices(src_device_type, src_device_id, dst_device_type, dst_device_id);
  }

  /// A copy of the vector's elements.
  explicit SArray(const std::vector<V>& vec) { CopyFrom(vec.data(), vec.size()); }

  /// Shares the vector's elements and keeps it alive.
  explicit SArray(const std::shared_ptr<std::vector<V>>& vec)
      : ptr_(vec, vec->data()), size_(vec->size()), capacity_(vec->size()) {}

  /// New storage holding the list. Templates, because programs narrow: `lens = {vals.size()}`.
  template <typename W>
  SArray(const std::initializer_list<W>& list) {
    *this = list;
  }
  template <typename W>
  SArray& operator=(const std::initializer_list<W>& list) {
    CopyFrom(list.begin(), list.end());
    return *this;
  }

  /// Becomes a copy of `size` elements, which may overlap this array. If they fit the capacity they are
  /// written in place, so `a.segment(i, j).CopyFrom(p, j - i)` changes `a`.
  void CopyFrom(const V* data, size_t size) { ReplaceTail(0, data, size); }
  void CopyFrom(const SArray& other) { CopyFrom(other.data(), other.size()); }

  /// Becomes a converted copy of a range, always in new storage.
  template <typename ForwardIt>
  void CopyFrom(const ForwardIt& first, const ForwardIt& last) {
    SArray fresh = Uninitialised(static_cast<size_t>(std::distance(first, last)));
    ForwardIt source = first;
    for (V& element : fresh) {
      element = static_cast<V>(*source);
      ++source;
    }
    *this = std::move(fresh);
  }

  /// Takes over `data`. The last array to share it calls `del(data)`.
  template <typename Deleter>
  void reset(V* data, size_t size, Deleter del, DeviceType src_device_type = CPU, int src_device_id = 0,
             DeviceType dst_device_type = CPU, int dst_device_id = 0) {
    Point(std::shared_ptr<V>(data, std::move(del)), size, size);
    SetDevices(src_device_type, src_device_id, dst_device_type, dst_device_id);
  }

  /// Sets the size. Added elements equal `val`.
  void resize(size_t size, V val = V()) {
    const size_t kept = std::min(size, size_);
    if (size > capacity_) *this = Relocated(kept, size);
    size_ = size;
    std::fill_n(data() + kept, size - kept, val);
  }

  /// Makes the capacity at least `size`.
  void reserve(size_t size) {
    if (size <= capacity_) return;
    const size_t kept = size_;
    resize(size);
    size_ = kept;
  }

  /// Lets go of the storage and never reuses it, since a request in flight may share it.
  void clear() noexcept {
    Point(nullptr, 0, 0);
    SetDevices(CPU, 0, CPU, 0);
  }

  void push_back(const V& val) {
    const V copy = val;  // `val` may lie in the storage that growing frees.
    if (size_ == capacity_) reserve(2 * size_ + 5);
    data()[size_] = copy;
    ++size_;
  }

  /// Does nothing to an empty array.
  void pop_back() { size_ -= empty() ? 0 : 1; }

  /// `tail` may be this array, or share its storage.
  void append(const SArray& tail) { ReplaceTail(size_, tail.data(), tail.size()); }

  /// The elements from `begin` up to `end`, sharing this storage. Its capacity is its size.
  SArray segment(size_t begin, size_t end) const {
    CHECK(begin <= end && end <= size_)
        << "no segment [" << begin << ", " << end << ") in an SArray of size " << size_;
    SArray part;
    part.Point(std::shared_ptr<V>(ptr_, data() + begin), end - begin, end - begin);
    part.CopyDevices(*this);
    return part;
  }

  size_t size() const { return size_; }
  size_t capacity() const { return capacity_; }
  bool empty() const { return size_ == 0; }

  /// Mutable even on a const array: servers sum into what they receive.
  V* data() const { return ptr_.get(); }

  /// The owner of the storage. That of a view has a `use_count()` of 0.
  std::shared_ptr<V>& ptr() { return ptr_; }
  const std::shared_ptr<V>& ptr() const { return ptr_; }

  V* begin() { return data(); }
  V* end() { return data() + size_; }
  const V* begin() const { return data(); }
  const V* end() const { return data() + size_; }

  // One signed, pointer-wide index type takes every integer without ambiguity.
  V& operator[](std::ptrdiff_t index) { return data()[index]; }
  const V& operator[](std::ptrdiff_t index) const { return data()[index]; }

  V front() const {
    CHECK(size_ > 0) << "an empty SArray has no front()";
    return *begin();
  }
  V back() const {
    CHECK(size_ > 0) << "an empty SArray has no back()";
    return *(end() - 1);
  }

  /// The size and the devices. It reads no element, so it is safe on GPU memory.
  std::string DebugString() const {
    std::ostringstream out;
    out << "[data_size=" << size_ << ' ' << DeviceTypeName[src_device_type_] << '[' << src_device_id_ << "]->"
        << DeviceTypeName[dst_device_type_] << '[' << dst_device_id_ << "]]";
    return out.str();
  }

  DeviceType src_device_type_ = CPU;
  int src_device_id_ = 0;
  DeviceType dst_device_type_ = CPU;
  int dst_device_id_ = 0;

 private:
  friend struct ext::detail::ArrayAccess;
  template <typename W>
  friend class SArray;

  static std::shared_ptr<V> Owning(V* data) { return std::shared_ptr<V>(data, std::default_delete<V[]>()); }

  static SArray Uninitialised(size_t size) {
    SArray fresh;
    fresh.Point(Owning(new V[size]), size, size);
    return fresh;
  }

  // memmove forbids null, which is what an empty array holds.
  static void MoveElements(V* to, const V* from, size_t count) {
    if (count > 0) memmove(static_cast<void*>(to), from, count * sizeof(V));
  }

  // New storage of `size` elements that starts with the first `kept` of these.
  SArray Relocated(size_t kept, size_t size) const {
    SArray fresh = Uninitialised(size);
    MoveElements(fresh.data(), data(), kept);
    return fresh;
  }

  // Keeps the first `kept` elements and follows them with `source`, which is read before anything is freed.
  void ReplaceTail(size_t kept, const V* source, size_t count) {
    if (count <= capacity_ - kept) {
      MoveElements(data() + kept, source, count);
      size_ = kept + count;
    } else {
      SArray fresh = Relocated(kept, kept + count);
      MoveElements(fresh.data() + kept, source, count);
      *this = std::move(fresh);
    }
  }

  void Point(std::shared_ptr<V> storage, size_t size, size_t capacity) noexcept {
    ptr_.swap(storage);
    size_ = size;
    capacity_ = capacity;
  }

  void SetDevices(DeviceType src_type, int src_id, DeviceType dst_type, int dst_id,
                  void* ready = nullptr) noexcept {
    src_device_type_ = src_type;
    src_device_id_ = src_id;
    dst_device_type_ = dst_type;
    dst_device_id_ = dst_id;
    ready_ = ready;
  }

  template <typename W>
  void CopyDevices(const SArray<W>& other) noexcept {
    SetDevices(other.src_device_type_, other.src_device_id_, other.dst_device_type_, other.dst_device_id_,
               other.ready_);
  }

  std::shared_ptr<V> ptr_;
  size_t size_ = 0;
  size_t capacity_ = 0;
  /// The CUDA event of `ext::ReadyAfter`.
  void* ready_ = nullptr;
};

namespace ext {
namespace detail {

/// What the other headers may do to an SArray, and programs may not.
struct ArrayAccess {
  /// Points a new array to `size` elements, without allocating. Its pointer is made of `parts`.
  template <typename V, typename... Parts>
  static void Fill(SArray<V>* array, size_t size, Parts&&... parts) noexcept {
    // Made in place, since moving a pointer that has just been written stalls the processor.
    new (&array->ptr_) std::shared_ptr<V>(std::forward<Parts>(parts)...);
    array->size_ = array->capacity_ = size;
  }

  template <typename V>
  static void*& Event(SArray<V>& array) noexcept {
    return array.ready_;
  }
  template <typename V>
  static void* Event(const SArray<V>& array) noexcept {
    return array.ready_;
  }
};

template <typename V>
std::string Abridged(const V* data, size_t count, size_t edge) {
  std::ostringstream out;
  out << '[' << count << "]: ";
  const bool abridge = count / 2 >= edge;
  const size_t head = abridge ? edge : count;
  std::copy(data, data + head, std::ostream_iterator<V>(out, " "));
  if (abridge) std::copy(data + count - edge, data + count, std::ostream_iterator<V>(out << "... ", " "));
  return out.str();
}

}  // namespace detail

/// A copy of the array that the library neither reads nor writes until a `cudaEvent_t` or `CUevent` has
/// completed. No call blocks for that. The event is in use for as long as the array is.
template <typename V>
SArray<V> ReadyAfter(SArray<V> array, void* cuda_event) {
  detail::ArrayAccess::Event(array) = cuda_event;
  return array;
}

}  // namespace ext

/// The indices of the elements of a sorted array that are at least `lower` and below `upper`.
template <typename V>
Range FindRange(const SArray<V>& arr, V lower, V upper) {
  if (!(lower < upper)) return Range();
  const V* first = std::lower_bound(arr.begin(), arr.end(), lower);
  const V* last = std::lower_bound(first, arr.end(), upper);
  return Range(static_cast<uint64_t>(first - arr.begin()), static_cast<uint64_t>(last - arr.begin()));
}

/// The count `n`, then the elements: all of them, or only `m` from each end.
template <typename V>
std::string DebugStr(const V* data, int n, int m = 5) {
  return ext::detail::Abridged(data, static_cast<size_t>(std::max(n, 0)),
                               static_cast<size_t>(std::max(m, 0)));
}

template <typename V>
std::ostream& operator<<(std::ostream& out, const SArray<V>& array) {
  if (array.src_device_type_ == GPU) return out << array.DebugString();
  return out << ext::detail::Abridged(array.data(), array.size(), 5);
}

}  // namespace rs
}  // namespace ps

#endif  // PS_SARRAY_H_

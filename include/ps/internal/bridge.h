// What crosses the C ABI: blocks of the pool, and received arrays.
#ifndef PS_INTERNAL_BRIDGE_H_
#define PS_INTERNAL_BRIDGE_H_

#include <memory>
#include <new>
#include <string>
#include <utility>

#include "ps/base.h"
#include "ps/c_api.h"
#include "ps/internal/error.h"
#include "ps/sarray.h"

namespace ps {
inline namespace rs {
namespace ext {
namespace detail {

template <typename V>
pslite_memory MemoryOf(const SArray<V>& array) {
  return {array.src_device_type_ == GPU, array.src_device_id_, ArrayAccess::Event(array)};
}

inline bool IsPlain(const pslite_memory& memory) { return !memory.on_gpu && memory.ready == nullptr; }

template <typename V>
void RequirePlain(const SArray<V>& keys_or_lens) {
  Require(IsPlain(MemoryOf(keys_or_lens)),
          "only values can be in CUDA memory or have an event, not keys or lens");
}

/// Copies the device that an array is bound for to a `pslite_meta` or `pslite_request`.
template <typename V, typename Fields>
void TellDestination(const SArray<V>& vals, Fields* fields) {
  fields->dst_device_type = static_cast<uint8_t>(vals.dst_device_type_);
  fields->dst_device_id = static_cast<int8_t>(vals.dst_device_id_);
}

/// Makes a `T` in the pool, to be ended by `Destroy<T>`.
template <typename T, typename... Args>
T* Create(pslite_customer* customer, Args&&... args) {
  static_assert(alignof(T) <= PSLITE_ALIGNMENT, "a callback's captures are over-aligned");
  void* memory = nullptr;
  Check(pslite_alloc(customer, sizeof(T), &memory));
  std::unique_ptr<void, void (*)(void*)> block(memory, pslite_free);
  T* object = new (block.get()) T(std::forward<Args>(args)...);
  static_cast<void>(block.release());
  return object;
}

template <typename T>
void Destroy(void* object) noexcept {
  static_cast<T*>(object)->~T();
  pslite_free(object);
}

template <typename T>
void Delete(void* object) noexcept {
  delete static_cast<T*>(object);
}

/// Puts a `shared_ptr`'s counts just before a block, and frees the block with them.
template <typename T>
struct ScratchAllocator {
  using value_type = T;

  explicit ScratchAllocator(char* start) : block(start) {}
  template <typename U>
  explicit ScratchAllocator(const ScratchAllocator<U>& other) : block(other.block) {}

  T* allocate(size_t /*count*/) {
    static_assert(sizeof(T) <= PSLITE_SCRATCH_BYTES, "this standard library's control block is too large");
    return static_cast<T*>(static_cast<void*>(block - PSLITE_SCRATCH_BYTES));
  }
  void deallocate(T* /*counts*/, size_t /*count*/) { pslite_free(block); }

  bool operator==(const ScratchAllocator& other) const { return block == other.block; }
  bool operator!=(const ScratchAllocator& other) const { return block != other.block; }

  char* block;
};

/// Owns the blocks of a received message, and makes arrays that share them.
class Arrival {
 public:
  explicit Arrival(const pslite_received& received)
      : message_(received.message),
        block_(Own<Key>(received.block)),
        vals_block_(Own<char>(received.vals_block)) {
    if (received.vals_context != nullptr)
      vals_block_ = static_cast<SArray<char>*>(received.vals_context)->ptr();
  }

  const pslite_meta& meta() const { return message_.meta; }
  /// Fills arrays that are new. The keys take this object's share of the block with them.
  template <typename V>
  void MoveTo(SArray<Key>* keys, SArray<V>* vals, SArray<int>* lens) {
    ShareVals(vals);
    Share(block_, message_.lens, lens);
    if (message_.keys.size > 0) ArrayAccess::Fill(keys, Count<Key>(message_.keys), std::move(block_));
  }
  /// Keys, values or lengths, as bytes.
  SArray<char> array(size_t index) const {
    SArray<char> array;
    index == 1 ? ShareVals(&array) : Share(block_, index == 0 ? message_.keys : message_.lens, &array);
    return array;
  }
  std::string body() const { return {static_cast<const char*>(message_.body.data), message_.body.size}; }

 private:
  template <typename V>
  static std::shared_ptr<V> Own(void* block) {
    if (block == nullptr) return nullptr;
    return {static_cast<V*>(block), [](const V* /*start*/) {},
            ScratchAllocator<char>(static_cast<char*>(block))};
  }

  template <typename V>
  size_t Count(const pslite_bytes& bytes) const {
    if (bytes.size % sizeof(V) != 0) RefuseArray(bytes.size, sizeof(V));
    return bytes.size / sizeof(V);
  }

  [[gnu::cold, gnu::noinline]] void RefuseArray(size_t bytes, size_t element_bytes) const {
    CHECK(bytes % element_bytes == 0)
        << "node " << meta().peer << " sent an array of " << bytes << " bytes, where elements of "
        << element_bytes << " bytes are expected";
  }

  template <typename V, typename Owned>
  void Share(const std::shared_ptr<Owned>& owner, const pslite_bytes& bytes, SArray<V>* array) const {
    if (bytes.size == 0) return;
    ArrayAccess::Fill(array, Count<V>(bytes), owner, static_cast<V*>(bytes.data));
  }

  template <typename V>
  void ShareVals(SArray<V>* vals) const {
    vals_block_ ? Share(vals_block_, message_.vals, vals) : Share(block_, message_.vals, vals);
    vals->src_device_type_ = message_.memory.on_gpu ? GPU : CPU;
    vals->src_device_id_ = message_.memory.device;
    vals->dst_device_type_ = meta().dst_device_type == GPU ? GPU : CPU;
    vals->dst_device_id_ = meta().dst_device_id;  // NOLINT(bugprone-signed-char-misuse): it is a number.
  }

  const pslite_message& message_;
  /// It points to the keys, which come first.
  std::shared_ptr<Key> block_;
  std::shared_ptr<char> vals_block_;
};

template <typename V>
pslite_bytes BytesOf(const SArray<V>& array) {
  return {array.data(), array.size() * sizeof(V)};
}

inline pslite_bytes BytesOf(const std::string& text) { return {const_cast<char*>(text.data()), text.size()}; }

}  // namespace detail
}  // namespace ext
}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_BRIDGE_H_

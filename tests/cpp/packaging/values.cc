// What the model test of SArray cannot see, and the types built on it.
#include <sys/mman.h>

#include <list>

#include "count_new.h"
#include "expect.h"
#include "ps/internal/message.h"

using ps::SArray;

namespace {

template <typename V>
std::string Printed(const SArray<V>& array) {
  std::ostringstream out;
  out << array;
  return out.str();
}

void SharingDoesNotAllocate() {
  const long at_start = NewCalls();
  const SArray<int> owned(8, 1);
  std::shared_ptr<int> pointer = std::make_shared<int>(5);
  const long before = NewCalls();
  EXPECT(before > at_start);

  int memory[4] = {};
  SArray<int> view(memory, 4);
  const SArray<int> on_device(memory, 4, ps::GPU, 1, ps::GPU, 2);
  SArray<int> copy = owned;
  SArray<char> bytes(copy.segment(2, 6));
  bytes = view;
  view = std::move(copy);
  bytes.clear();
  SArray<int> adopted;
  ps::ext::detail::ArrayAccess::Fill(&adopted, 1, std::move(pointer));
  const ps::Message message;
  EXPECT(NewCalls() == before);
  EXPECT(adopted.size() == 1 && adopted[0] == 5 && adopted.ptr().use_count() == 1);
}

void IndicesReachPastInt() {
  const size_t size = (size_t{1} << 32) + 2;
  void* memory = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  EXPECT(memory != MAP_FAILED);
  const SArray<char> huge(static_cast<char*>(memory), size);
  EXPECT(&huge[size - 1] == huge.end() - 1);
  EXPECT(&huge[0x80000000U] == huge.data() + 0x80000000U);
  EXPECT(&huge[0] == huge.data() && &huge[short{1}] == huge.data() + 1);
  EXPECT(huge.segment(1, size).size() == size - 1);

  ps::Message message;
  message.AddData(huge);
  EXPECT(message.meta.data_size == std::numeric_limits<int>::max());
  munmap(memory, size);
}

void TheLastSharerRunsTheDeleter() {
  int memory[4] = {};
  int deleted = 0;
  SArray<int> array;
  array.reset(memory, 4, [&](int* data) { deleted += data == memory ? 1 : 100; });
  SArray<char> part(array.segment(1, 2));
  array.clear();
  EXPECT(deleted == 0);
  part.clear();
  EXPECT(deleted == 1);
}

void VectorsAreCopiedUnlessShared() {
  auto vector = std::make_shared<std::vector<int>>(2, 4);
  const SArray<int> copied(*vector);
  const SArray<int> shared(vector);
  vector->front() = 9;
  vector.reset();
  EXPECT(Printed(copied) == "[2]: 4 4 " && Printed(shared) == "[2]: 9 4 ");

  const std::list<double> list = {1.5, 2.5};
  SArray<int> converted;
  converted.CopyFrom(list.begin(), list.end());
  EXPECT(converted.front() == 1 && converted.back() == 2);
}

void DevicesFollowTheData() {
  int memory[4] = {};
  const SArray<int> array(memory, 4, ps::GPU, 1, ps::GPU, 2);
  SArray<char> bytes(array.segment(0, 2));
  EXPECT(bytes.DebugString() == "[data_size=8 GPU[1]->GPU[2]]");
  bytes.clear();
  EXPECT(bytes.DebugString() == "[data_size=0 CPU[0]->CPU[0]]");

  ps::Message message;
  message.AddData(SArray<uint64_t>(1));
  EXPECT(message.meta.src_dev_type == ps::UNK);
  message.AddData(array);
  EXPECT(message.meta.src_dev_type == ps::GPU && message.meta.src_dev_id == 1 &&
         message.meta.dst_dev_id == 2);
  EXPECT(message.meta.data_size == 24 && message.data[1].data() == reinterpret_cast<char*>(memory));
  EXPECT(message.meta.data_type == std::vector<ps::DataType>{ps::UINT64, ps::INT32});
}

void MisuseThrows() {
  int memory[1] = {};
  EXPECT(Throws("has no front()", [] { SArray<int>().front(); }));
  EXPECT(Throws("has no back()", [] { SArray<int>().back(); }));
  EXPECT(Throws("only CPU memory", [&] { SArray<int>(memory, 1, ps::GPU, 0, ps::GPU, 0, true).size(); }));
}

void RangesAndPrinting() {
  const SArray<int> odd = {1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21};
  const ps::Range found = ps::FindRange(odd, 2, 7);
  EXPECT(found.begin() == 1 && found.end() == 3 && found.size() == 2);
  EXPECT(ps::FindRange(odd, 7, 2).size() == 0 && ps::FindRange(odd, 0, 99).size() == odd.size());
  EXPECT(Printed(odd) == "[11]: 1 3 5 7 9 ... 13 15 17 19 21 " && Printed(SArray<int>()) == "[0]: ");
  EXPECT(ps::DebugStr(odd.data(), 3, 1) == "[3]: 1 ... 5 ");
}

static_assert(ps::GetDataType<int8_t>() == ps::INT8 && ps::GetDataType<const float>() == ps::FLOAT, "");
static_assert(ps::GetDataType<double>() == ps::DOUBLE && ps::GetDataType<char>() == ps::OTHER, "");

}  // namespace

int main() {
  SharingDoesNotAllocate();
  IndicesReachPastInt();
  TheLastSharerRunsTheDeleter();
  VectorsAreCopiedUnlessShared();
  DevicesFollowTheData();
  MisuseThrows();
  RangesAndPrinting();
}

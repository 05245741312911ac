// Runs a script of SArray operations for tests/rust/packaging/sarray.rs. Each input line is
// `operation target source a b`, and is answered by a line with the state of every array.
#include <numeric>

#include "ps/base.h"
#include "ps/sarray.h"

namespace {

using Array = ps::SArray<int32_t>;

std::array<int32_t, 16> outside;

void Apply(const std::string& operation, Array& target, Array& source, size_t a, size_t b) {
  const auto value = static_cast<int32_t>(b);
  if (operation == "Fill") {
    target = Array(a, value);
  } else if (operation == "View") {
    target = Array(outside.data() + a, b - a);
  } else if (operation == "Own") {
    target = Array(new int32_t[a](), a, true);
  } else if (operation == "List") {
    target = {a, b};
  } else if (operation == "Share") {
    target = source;
  } else if (operation == "Move") {
    target = std::move(source);
  } else if (operation == "MoveConstruct") {
    Array moved(std::move(source));
    target = moved;
  } else if (operation == "Segment") {
    target = source.segment(a, b);
  } else if (operation == "Convert") {
    target = ps::SArray<char>(source);
  } else if (operation == "ConvertPrefix") {
    target = ps::SArray<char>(source).segment(0, a);
  } else if (operation == "Set") {
    target[static_cast<int>(a)] = value;
  } else if (operation == "Resize") {
    target.resize(a, value);
  } else if (operation == "Reserve") {
    target.reserve(a);
  } else if (operation == "Clear") {
    target.clear();
  } else if (operation == "Push") {
    target.push_back(value);
  } else if (operation == "PushElement") {
    target.push_back(source[static_cast<int>(a)]);
  } else if (operation == "Pop") {
    target.pop_back();
  } else if (operation == "Append") {
    target.append(source);
  } else if (operation == "CopyArray") {
    target.CopyFrom(source);
  } else if (operation == "CopyPointer") {
    target.CopyFrom(source.data() + a, b - a);
  } else if (operation == "CopyIterators") {
    target.CopyFrom(source.begin() + a, source.begin() + b);
  } else {
    std::cerr << "no operation " << operation << '\n';
    std::abort();
  }
}

}  // namespace

int main() {
  std::iota(outside.begin(), outside.end(), 0);
  std::array<Array, 3> arrays;
  std::string operation;
  size_t target = 0, source = 0, a = 0, b = 0;
  while (std::cin >> operation >> target >> source >> a >> b) {
    try {
      Apply(operation, arrays.at(target), arrays.at(source), a, b);
    } catch (const dmlc::Error&) {
      std::cout << "refused ";
    }
    for (const Array& array : arrays) {
      std::cout << "capacity " << array.capacity() << " owners " << array.ptr().use_count() << " [";
      for (const int32_t element : array) std::cout << element << ' ';
      std::cout << "] ";
    }
    std::cout << '\n';
  }
}

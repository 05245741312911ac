// Compound assignment, chosen at run time.
#ifndef PS_INTERNAL_ASSIGN_OP_H_
#define PS_INTERNAL_ASSIGN_OP_H_

#include <type_traits>

#include "ps/base.h"
#include "ps/internal/utils.h"

namespace ps {
inline namespace rs {

/// `=`, `+=`, `-=`, `*=`, `/=`, `&=`, `|=` and `^=`.
enum AssignOp { ASSIGN, PLUS, MINUS, TIMES, DIVIDE, AND, OR, XOR };

/// `*target op= value`, without the operations on bits.
template <typename T>
void AssignFunc(const T& value, AssignOp op, T* target) {
  CHECK(op >= ASSIGN && op <= DIVIDE) << "AND, OR and XOR need integers, and AssignFuncInt";
  if (op == ASSIGN) *target = value;
  if (op == PLUS) *target += value;
  if (op == MINUS) *target -= value;
  if (op == TIMES) *target *= value;
  if (op == DIVIDE) *target /= value;
}

/// `*target op= value`, for integers.
template <typename T>
void AssignFuncInt(const T& value, AssignOp op, T* target) {
  if (op < AND) AssignFunc(value, op, target);
  if (op == AND) *target &= value;
  if (op == OR) *target |= value;
  if (op == XOR) *target ^= value;
}

namespace ext {
namespace detail {

/// Whichever of the two suits the type.
template <typename T, typename std::enable_if<std::is_integral<T>::value, int>::type = 0>
void Assign(const T& value, AssignOp op, T* target) {
  AssignFuncInt(value, op, target);
}

template <typename T, typename std::enable_if<!std::is_integral<T>::value, int>::type = 0>
void Assign(const T& value, AssignOp op, T* target) {
  AssignFunc(value, op, target);
}

}  // namespace detail
}  // namespace ext

}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_ASSIGN_OP_H_

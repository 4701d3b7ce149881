// The instructions of the small programs that run before and after compiled code.

#ifndef DOWNHAUL_BINDINGS_STEP_H
#define DOWNHAUL_BINDINGS_STEP_H

#include "PythonApi.h"

#include "llvm/ADT/SmallVector.h"

namespace downhaul {

/// The state of one call: its arguments, and a slot for each value loaded so far.
struct Machine {
  Machine(PyObject *const *arguments, Py_ssize_t positionalCount, PyObject *keywordNames)
      : arguments(arguments), positionalCount(positionalCount), keywordNames(keywordNames) {}
  Machine(const Machine &) = delete;
  ~Machine() { clear(); }

  void clear() {
    for (PyObject *slot : slots)
      Py_DECREF(slot);
    slots.clear();
  }

  PyObject *const *arguments;
  Py_ssize_t positionalCount;
  PyObject *keywordNames;
  llvm::SmallVector<PyObject *, 128> slots;
};

/// A load, which fills the next slot, or a guard, which compares what it sees with `constant`.
class Step {
public:
  enum class Kind : uint8_t {
    Argument,       // arguments[constant]
    Constant,       // constant
    Item,           // operand[constant], ignoring overrides in a subclass
    Attribute,      // getattr(operand, constant)
    ClassAttribute, // constant, looked up along the operand's MRO and not bound
    Call,           // constant(*operands)
    GuardSignature, // (count of positional arguments, keyword names)
    GuardType,      // type(operand)
    GuardValue,     // numbers, strings and tuples by exact value; the rest by identity
    GuardLayout,    // see `layoutKey`
  };

  /// Reads `(kind, operands, constant)`, which must outlive the step.
  explicit Step(nb::handle description);

  bool isGuard() const { return kind >= Kind::GuardSignature; }
  /// A new reference, or null with an exception set.
  PyObject *load(const Machine &machine) const;
  bool passes(const Machine &machine) const;

  /// Guards that look at the same thing exclude each other unless they are equal, and a guard can
  /// pass only when these two hashes agree. Together that makes a choice among many a look-up.
  bool looksAtSameThing(const Step &other) const;
  size_t expectedHash() const;
  size_t observedHash(const Machine &machine) const;

  bool operator==(const Step &other) const;

private:
  Kind kind;
  llvm::SmallVector<uint32_t, 2> operands;
  PyObject *constant;
  /// The constant's value if it is an int, or the positional count of a signature.
  Py_ssize_t index = 0;
};

/// What a slot holds when its load found nothing. Borrowed.
PyObject *missing();

} // namespace downhaul

#endif // DOWNHAUL_BINDINGS_STEP_H

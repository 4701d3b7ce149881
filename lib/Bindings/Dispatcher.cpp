// The callable behind jitted functions and executables. A call that hits the cache runs no Python.
//
// A subclass provides `_miss(args, kwargs)`, which adds an entry and returns None or else returns
// an exception; and `_inline(*args, **kwargs)`, for calls made during a trace. Exceptions are
// returned rather than raised, so that these methods stay out of tracebacks.

#include "Cache.h"
#include "Interpreter.h"

using namespace downhaul;

namespace {

struct Dispatcher {
  PyObject base;
  vectorcallfunc vectorcall;
  /// It holds a reference to this.
  Cache *cache;
  /// The list of programs from which the cache borrows its Python objects.
  PyObject *programs;
};

int64_t memoryHits = 0;

Dispatcher *asDispatcher(PyObject *self) { return reinterpret_cast<Dispatcher *>(self); }

/// What a search or a call keeps alive, since another thread may drop entries meanwhile.
struct Entries {
  explicit Entries(PyObject *self)
      : programs(nb::borrow(asDispatcher(self)->programs)), cache(asDispatcher(self)->cache) {}

  nb::object programs;
  llvm::IntrusiveRefCntPtr<Cache> cache;
};

/// Lets the subclass add an entry. Returns false with an exception set if it did not.
bool handleMiss(PyObject *self, const Machine &machine) {
  nb::object positional = nb::steal(PyTuple_New(machine.positionalCount));
  nb::object keywords = nb::steal(PyDict_New());
  if (!positional || !keywords)
    return false;
  PyObject *const *argument = machine.arguments;
  for (Py_ssize_t index = 0; index < machine.positionalCount; ++index)
    PyTuple_SET_ITEM(positional.ptr(), index, Py_NewRef(*argument++));
  Py_ssize_t keywordCount = machine.keywordNames ? PyTuple_GET_SIZE(machine.keywordNames) : 0;
  for (Py_ssize_t index = 0; index < keywordCount; ++index)
    if (PyDict_SetItem(keywords.ptr(), PyTuple_GET_ITEM(machine.keywordNames, index), *argument++))
      return false;

  nb::object error = nb::steal(enterPython(
      [&] { return PyObject_CallMethod(self, "_miss", "OO", positional.ptr(), keywords.ptr()); }));
  if (error && !error.is_none())
    PyErr_SetRaisedException(error.release().ptr());
  return !PyErr_Occurred();
}

PyObject *call(PyObject *self, PyObject *const *arguments, size_t count, PyObject *keywordNames) {
  if (isTracing()) {
    nb::object inlined = nb::steal(PyObject_GetAttrString(self, "_inline"));
    return inlined ? PyObject_Vectorcall(inlined.ptr(), arguments, count, keywordNames) : nullptr;
  }
  Machine machine(arguments, PyVectorcall_NARGS(count), keywordNames);
  // More than twice only if another thread changes what was just traced.
  for (bool isFirst = true;; isFirst = false) {
    Entries entries(self);
    if (Cache::Position position = entries.cache->find(machine); position.found()) {
      memoryHits += isFirst;
      position.branch->lastUse = memoryHits;
      return position.branch->entry.run(machine);
    }
    if (PyErr_Occurred() || !handleMiss(self, machine))
      return nullptr;
  }
}

/// None if an entry serves these arguments, else the program and step of the guard that failed.
PyObject *failedGuard(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                      PyObject *keywordNames) {
  Machine machine(arguments, count, keywordNames);
  Entries entries(self);
  Cache::Position position = entries.cache->find(machine);
  if (PyErr_Occurred())
    return nullptr;
  if (position.found())
    Py_RETURN_NONE;
  return Py_BuildValue("On", position.branch ? position.branch->program.ptr() : Py_None,
                       position.step);
}

PyObject *create(PyTypeObject *type, PyObject *, PyObject *) {
  nb::object self = nb::steal(type->tp_alloc(type, 0));
  if (!self)
    return nullptr;
  Dispatcher *dispatcher = asDispatcher(self.ptr());
  dispatcher->vectorcall = call;
  dispatcher->cache = new Cache;
  dispatcher->cache->Retain();
  dispatcher->programs = PyList_New(0);
  return dispatcher->programs ? self.release().ptr() : nullptr;
}

int traverse(PyObject *self, visitproc visit, void *arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(asDispatcher(self)->programs);
  return 0;
}

// There is no `tp_clear`: every cycle goes through the list, which the collector can clear.
void destroy(PyObject *self) {
  PyTypeObject *type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  asDispatcher(self)->cache->Release();
  Py_XDECREF(asDispatcher(self)->programs);
  type->tp_free(self);
  Py_DECREF(type);
}

PyObject *bindAsMethod(PyObject *self, PyObject *instance, PyObject *) {
  return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

PyMemberDef members[] = {
    {"__vectorcalloffset__", Py_T_PYSSIZET, offsetof(Dispatcher, vectorcall), Py_READONLY, nullptr},
    {"_programs", Py_T_OBJECT_EX, offsetof(Dispatcher, programs), Py_READONLY, nullptr},
    {},
};

PyMethodDef methods[] = {
    {"_failed_guard", _PyCFunction_CAST(failedGuard), METH_FASTCALL | METH_KEYWORDS, nullptr},
    {},
};

PyType_Slot slots[] = {
    {Py_tp_new, reinterpret_cast<void *>(create)},
    {Py_tp_dealloc, reinterpret_cast<void *>(destroy)},
    {Py_tp_traverse, reinterpret_cast<void *>(traverse)},
    {Py_tp_call, reinterpret_cast<void *>(PyVectorcall_Call)},
    {Py_tp_descr_get, reinterpret_cast<void *>(bindAsMethod)},
    {Py_tp_members, members},
    {Py_tp_methods, methods},
    {},
};

PyType_Spec specification = {"downhaul._native.Dispatcher", sizeof(Dispatcher), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC |
                                 Py_TPFLAGS_HAVE_VECTORCALL,
                             slots};

} // namespace

void downhaul::bindDispatcher(nb::module_ &module) {
  nb::object type = nb::steal(PyType_FromSpec(&specification));
  if (!type)
    nb::raise_python_error();
  module.attr("Dispatcher") = type;
  auto checked = [type = nb::handle(type)](nb::handle self) {
    if (!nb::isinstance(self, type))
      throw nb::type_error("expected a Dispatcher");
    return asDispatcher(self.ptr());
  };
  module.def(
      "add_entry",
      [checked](nb::handle self, const Code *code, nb::handle program) {
        Dispatcher *dispatcher = checked(self);
        nb::borrow<nb::list>(dispatcher->programs).append(program);
        dispatcher->cache->add(code ? code->loaded : nullptr, program, memoryHits);
      },
      nb::arg(), nb::arg().none(), nb::arg());
  module.def("keep_latest_entries", [checked](nb::handle self, size_t count) {
    Dispatcher *dispatcher = checked(self);
    nb::list programs;
    Entries old(self.ptr());
    llvm::IntrusiveRefCntPtr<Cache> kept = old.cache->latest(count, programs);
    kept->Retain();
    std::exchange(dispatcher->cache, kept.get())->Release();
    Py_SETREF(dispatcher->programs, programs.release().ptr());
  });
  module.def("memory_hits", [] { return memoryHits; });
}

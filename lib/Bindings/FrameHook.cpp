// Runs the tracer's copy of a function in place of the function, however it came to be called.
//
// Operators, constructors, `map` and `sorted` all call Python functions from C, where rewritten
// code cannot see it. CPython's frame evaluation hook (PEP 523) sees every one.

#include "Interpreter.h"

#include "llvm/Support/SaveAndRestore.h"

#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#undef Py_BUILD_CORE

using namespace downhaul;

namespace {

enum class Treatment : uint8_t {
  Rewrite, // run the copy
  Run,     // run the frame as it is
  Ignore,  // run the frame, and all that it calls, outside the trace
};

struct Redirection {
  /// A dict from a module's name to its treatment, which `classify(globals)` fills.
  nb::handle treatments;
  nb::handle classify;
  /// Maps (function, parameters) to (copy, parameters). The copy takes them all by position.
  nb::handle enter;
  /// The copy that is about to start.
  PyObject *startingCopy = nullptr;
};

thread_local Redirection *active = nullptr;
thread_local bool isInSignalHandler = false;

/// The hook is for the whole interpreter, and is there only while some thread traces.
int installations = 0;
thread_local int ownInstallations = 0;
_PyFrameEvalFunction previousHook = nullptr;

PyObject *nameKey = nullptr;
PyObject *interrupted = nullptr;
PyCodeObject *emptyCode = nullptr;

Treatment treatmentOf(_PyInterpreterFrame *frame, const Redirection &redirection) {
  if (!(frame->f_code->co_flags & CO_OPTIMIZED))
    return Treatment::Ignore; // the body of a module or class
  PyObject *name = PyDict_GetItem(frame->f_globals, nameKey);
  name = name && PyUnicode_CheckExact(name) ? name : Py_None;
  if (PyObject *known = PyDict_GetItem(redirection.treatments.ptr(), name))
    return static_cast<Treatment>(PyLong_AsLong(known));
  llvm::SaveAndRestore<Redirection *> suspended(active, nullptr);
  nb::object treatment = redirection.classify(nb::handle(frame->f_globals));
  redirection.treatments[nb::handle(name)] = treatment;
  return nb::cast<Treatment>(treatment);
}

nb::tuple parametersOf(_PyInterpreterFrame *frame) {
  PyCodeObject *code = frame->f_code;
  int count = code->co_argcount + code->co_kwonlyargcount + !!(code->co_flags & CO_VARARGS) +
              !!(code->co_flags & CO_VARKEYWORDS);
  nb::list parameters;
  for (int index = 0; index < count; ++index)
    parameters.append(nb::handle(frame->localsplus[index]));
  return nb::tuple(parameters);
}

/// Only the interpreter can pop a frame, so give it one that has nothing to do.
void discard(PyThreadState *thread, _PyInterpreterFrame *frame) {
  nb::error_scope pending;
  while (frame->stacktop > 0) {
    PyObject *local = frame->localsplus[--frame->stacktop];
    Py_XDECREF(local);
  }
  Py_SETREF(frame->f_code, reinterpret_cast<PyCodeObject *>(Py_NewRef(emptyCode)));
  frame->prev_instr = _PyCode_CODE(emptyCode) - 1;
  Py_XDECREF(_PyEval_EvalFrameDefault(thread, frame, 0));
}

PyObject *runAsItIs(PyThreadState *thread, _PyInterpreterFrame *frame, int throwing) {
  return enterPython([&] { return previousHook(thread, frame, throwing); });
}

/// Whether these hold a number and then the frame that is running, as a signal's handler is given.
bool tellOfSignal(PyObject *const *values, Py_ssize_t count) {
  for (Py_ssize_t index = 1; index < count; ++index)
    if (PyFrame_Check(values[index]) && PyLong_Check(values[index - 1]))
      return reinterpret_cast<PyFrameObject *>(values[index]) == PyEval_GetFrame();
  return false;
}

bool isSignalHandler(_PyInterpreterFrame *frame) {
  PyCodeObject *code = frame->f_code;
  if (frame->owner != FRAME_OWNED_BY_THREAD)
    return false;
  if (tellOfSignal(frame->localsplus, code->co_argcount))
    return true;
  if (!(code->co_flags & CO_VARARGS))
    return false;
  PyObject *rest = frame->localsplus[code->co_argcount + code->co_kwonlyargcount];
  return tellOfSignal(PySequence_Fast_ITEMS(rest), PyTuple_GET_SIZE(rest));
}

/// A handler is no part of the function. What it raises is wrapped, so that the tracer does not
/// take it for the function's own failure, and try something else.
PyObject *runSignalHandler(PyThreadState *thread, _PyInterpreterFrame *frame) {
  llvm::SaveAndRestore<Redirection *> suspended(active, nullptr);
  llvm::SaveAndRestore handling(isInSignalHandler, true);
  PyObject *result = runAsItIs(thread, frame, /*throwing=*/0);
  if (!result)
    PyErr_SetObject(interrupted, nb::steal(PyErr_GetRaisedException()).ptr());
  return result;
}

PyObject *evaluateFrame(PyThreadState *thread, _PyInterpreterFrame *frame, int throwing) {
  // With a hook, each Python call takes some of the C stack, whose size Python does not know.
  if (!throwing && isStackNearlyFull()) {
    PyErr_SetString(PyExc_RecursionError,
                    "calls are nested too deeply for this thread's stack while Downhaul traces");
    return runAsItIs(thread, frame, /*throwing=*/1);
  }
  if (ownInstallations > 0 && !isInSignalHandler && isSignalHandler(frame))
    return runSignalHandler(thread, frame);
  Redirection *redirection = active;
  // A generator that resumes was already copied when it was made.
  if (!redirection || frame->owner != FRAME_OWNED_BY_THREAD)
    return runAsItIs(thread, frame, throwing);
  if (frame->f_funcobj == redirection->startingCopy) {
    redirection->startingCopy = nullptr;
    return runAsItIs(thread, frame, throwing);
  }

  nb::object replacement;
  try {
    // A debugger's own frames are no part of the user's function.
    Treatment treatment = thread->tracing ? Treatment::Ignore : treatmentOf(frame, *redirection);
    if (treatment == Treatment::Run)
      return runAsItIs(thread, frame, throwing);
    llvm::SaveAndRestore<Redirection *> suspended(active, nullptr);
    if (treatment == Treatment::Ignore)
      return runAsItIs(thread, frame, throwing);
    replacement = redirection->enter(nb::handle(frame->f_funcobj), parametersOf(frame));
  } catch (nb::python_error &error) {
    error.restore();
  }
  discard(thread, frame);
  if (!replacement)
    return nullptr;
  PyObject *copy = PyTuple_GET_ITEM(replacement.ptr(), 0);
  llvm::SaveAndRestore starting(redirection->startingCopy, copy);
  return PyObject_CallObject(copy, PyTuple_GET_ITEM(replacement.ptr(), 1));
}

nb::object runRedirected(const nb::dict &treatments, nb::handle classify, nb::handle enter,
                         nb::handle function) {
  PyInterpreterState *interpreter = PyInterpreterState_Get();
  ++ownInstallations;
  if (installations++ == 0) {
    previousHook = _PyInterpreterState_GetEvalFrameFunc(interpreter);
    _PyInterpreterState_SetEvalFrameFunc(interpreter, evaluateFrame);
  }
  Redirection redirection{treatments, classify, enter};
  llvm::SaveAndRestore redirected(active, &redirection);
  PyObject *result = PyObject_CallNoArgs(function.ptr());
  --ownInstallations;
  if (--installations == 0)
    _PyInterpreterState_SetEvalFrameFunc(interpreter, previousHook);
  if (!result)
    nb::raise_python_error();
  return nb::steal(result);
}

/// The innermost frame whose file is accepted, or else the outermost. In Python, each look at a
/// frame's code would call the audit hooks, and this runs for every op.
nb::object findFrame(nb::handle acceptsFile) {
  nb::object frame = nb::borrow(reinterpret_cast<PyObject *>(PyEval_GetFrame()));
  while (true) {
    auto *current = reinterpret_cast<PyFrameObject *>(frame.ptr());
    if (acceptsFile(nb::handle(current->f_frame->f_code->co_filename)).is(nb::handle(Py_True)))
      return frame;
    PyFrameObject *caller = PyFrame_GetBack(current);
    if (!caller)
      return frame;
    frame = nb::steal(reinterpret_cast<PyObject *>(caller));
  }
}

} // namespace

// Reading a thread-local in a shared library is a call, so most calls stop at the count.
bool downhaul::isTracing() { return installations > 0 && active; }

void downhaul::bindFrameHook(nb::module_ &module) {
  nameKey = PyUnicode_InternFromString("__name__");
  emptyCode = reinterpret_cast<PyCodeObject *>(Py_CompileString("", "<downhaul>", Py_file_input));
  interrupted =
      PyErr_NewException("downhaul._native.Interrupted", PyExc_KeyboardInterrupt, nullptr);
  if (!nameKey || !emptyCode || !interrupted)
    nb::raise_python_error();
  module.attr("Interrupted") = nb::handle(interrupted);
  nb::enum_<Treatment>(module, "Treatment", nb::is_arithmetic())
      .value("REWRITE", Treatment::Rewrite)
      .value("RUN", Treatment::Run)
      .value("IGNORE", Treatment::Ignore);
  module.def("forget_other_traces", [] {
    if (std::exchange(installations, ownInstallations) != 0 && installations == 0)
      _PyInterpreterState_SetEvalFrameFunc(PyInterpreterState_Get(), previousHook);
  });
  module.def("find_frame", findFrame);
  module.def("run_redirected", runRedirected);
  module.def("run_unredirected", [](nb::handle function) {
    llvm::SaveAndRestore<Redirection *> suspended(active, nullptr);
    return function();
  });
}

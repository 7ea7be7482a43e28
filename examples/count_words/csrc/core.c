#include <Python.h>

static PyObject* count(PyObject* module, PyObject* args) {
  const char* text;
  if (!PyArg_ParseTuple(args, "s", &text)) return NULL;
  long words = 0;
  for (const char* at = text; *at; ++at) {
    if (!Py_ISSPACE(*at) && (at == text || Py_ISSPACE(at[-1]))) ++words;
  }
  return PyLong_FromLong(words);
}

PyMODINIT_FUNC PyInit__core(void) {
  static PyMethodDef methods[] = {{"count", count, METH_VARARGS, "Return the number of words."}, {NULL}};
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_core", NULL, -1, methods};
  return PyModule_Create(&module);
}

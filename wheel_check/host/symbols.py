"""Makes C++ symbols readable."""

import ctypes


def demangle(symbol: str) -> str:
    """Through libstdc++, which GPU runners have even where binutils is missing."""
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError:
        return symbol
    function.restype = ctypes.c_char_p
    readable = function(symbol.encode(), None, None, None) if symbol.startswith("_Z") else None
    return str(readable.decode()) if readable else symbol

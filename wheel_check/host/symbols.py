"""Makes C++ symbols readable."""

import ctypes


def demangle(symbol: str) -> str:
    """Return the C++ name of a symbol, or the symbol itself if it has none.

    This uses libstdc++, which GPU runners have even where binutils is missing.
    """
    if not symbol.startswith("_Z"):
        return symbol
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError:
        return symbol
    function.restype = ctypes.c_char_p
    readable = function(symbol.encode(), None, None, None)
    return str(readable.decode()) if readable else symbol

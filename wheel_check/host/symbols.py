"""Makes C++ symbols readable."""

import re

_MANGLED = re.compile(r"(?<![\w./-])_Z\w{1,1000}\b")


def demangle(symbol: str) -> str:
    """Return the C++ name of a symbol, or the symbol itself if it has none.

    This uses libstdc++, which GPU runners have even where binutils is missing.
    """
    if not symbol.startswith("_Z"):
        return symbol
    import ctypes

    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError:
        return symbol
    function.restype = ctypes.c_char_p
    readable = function(symbol.encode(), None, None, None)
    return str(readable.decode()) if readable else symbol


def demangle_text(text: str) -> str:
    """Return the text with each C++ symbol in it made readable."""
    return _MANGLED.sub(lambda found: demangle(found[0]), text)

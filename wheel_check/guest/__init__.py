"""Code that runs beside the wheel, on Python 3.9 and later, with the standard library only."""

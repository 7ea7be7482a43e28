from setuptools import Extension, setup

setup(ext_modules=[Extension("count_words._core", ["csrc/core.c"])])

import pytest
from support import audit, compile_c, make_wheel


@pytest.mark.parametrize(
    ("setting", "rules"),
    [
        ('require-symbols = ["_ZN2ns*", "ns::run"]', set()),
        ('require-symbols = ["ns::walk"]', {"elf-required-symbol"}),
        ('require-symbols = ["puts"]', {"elf-required-symbol"}),  # needed, not exported
        ('require-symbols = { "demo/other.so" = ["ns::run"] }', {"elf-required-symbol"}),
        ('forbid-symbols = ["system", "other::*"]', set()),
        ('forbid-symbols = ["puts"]', {"elf-forbidden-symbol"}),
        ('forbid-symbols = { "demo/*.so" = ["ns::*"] }', {"elf-forbidden-symbol"}),
    ],
)
def test_required_and_forbidden_symbols(setting, rules):
    data = compile_c('#include <cstdio>\nnamespace ns { void run(int) { puts("x"); } }', compiler="g++")
    assert audit(make_wheel({"demo/libx.so": data}), config=f"audit.{setting}").errors == rules


def test_cxx_names_match_the_symbol_and_not_its_arguments():
    source = "namespace ns { struct run {}; struct Op { Op(); }; Op::Op() {} } void other(ns::run) {}"
    wheel = make_wheel({"demo/libx.so": compile_c(source, compiler="g++")})
    assert audit(wheel, config='audit.require-symbols = ["ns::Op::Op"]').status == 0
    assert audit(wheel, config='audit.require-symbols = ["ns::run"]').status == 1

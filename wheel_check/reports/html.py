"""Writes report.html: one file, with no scripts and no network."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from wheel_check.host.symbols import demangle_text
from wheel_check.reports import wording
from wheel_check.reports.markup import Markup, element
from wheel_check.reports.wording import GRID_HEAD, by_severity, conclusion, grid_rows, label, log_path
from wheel_check.run.findings import Finding
from wheel_check.run.record import FAILURES, Artifact, Record, TestResult, count_outcomes
from wheel_check.util.text import join_truncated, size

_MOST_ROWS = 200
_STYLE = Path(__file__).with_name("report.css")
_HEAD = (
    '<!doctype html><html lang="en"><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def render(record: Record) -> str:
    """Return the text of report.html."""
    files = join_truncated((file.name for file in record.files), 3)
    subject = (record.project if record.cells else files) or record.project or files or "no wheel"
    header = element(
        "header",
        element("h1", record.verdict.upper()),
        element("p", element("strong", subject), f" ({wording.subject(record)})"),
        element("p", conclusion(record)),
        class_=record.verdict,
    )
    findings = by_severity(record.findings)
    errors = [finding for finding in findings if finding.severity == "error"]
    body = [
        *_section("Cells", [_cells(record)] if record.cells else []),
        *_section("Fix first", _findings(errors)),
        *_section("Stages", [] if record.cells else [_timeline(record)]),
        *_section("Warnings, waivers and notes", _findings(findings[len(errors) :])),
        *_section("GPU architectures", [_gpu_grid(file) for file in record.wheels if file.gpu_support]),
        *_section("Tests", _tests(record.tests)),
        *_section("Where the bytes go", [_contents(file) for file in record.wheels if file.contents]),
        *_section("Provenance", [_provenance(record)]),
    ]
    head = element("title", f"{record.verdict}: {subject}") + element("style", Markup(_STYLE.read_text()))
    return f"{_HEAD}{head}{element('main', header, *body)}</html>\n"


def _section(title: str, parts: Iterable[Markup]) -> list[Markup]:
    content = list(parts)
    return [element("section", element("h2", title), *content)] if content else []


def _table(rows: Iterable[Iterable[str]], caption: str = "", kind: str = "", most_rows: int = _MOST_ROWS) -> Markup:
    all_rows = list(rows)
    lines = [element("caption", caption)] if caption else []
    lines += (element("tr", *(element("td", cell) for cell in row)) for row in all_rows[:most_rows])
    if len(all_rows) > most_rows:
        lines.append(element("tr", element("td", f"{len(all_rows) - most_rows} more are in report.json", colspan=9)))
    return element("table", *lines, class_=kind)


def _badge(word: str) -> Markup:
    return element("span", word, class_=f"badge {word.replace(' ', '-')}")


def _bar(start: float, length: float, total: float, kind: str = "") -> Markup:
    style = f"margin-left:{100 * start / (total or 1):.1f}%;width:{100 * length / (total or 1):.1f}%"
    return element("div", element("div", class_=f"bar {kind}", style=style), class_="track")


def _folded(title: str, detail: str, *, is_open: bool = False) -> list[Markup]:
    state = {"open": ""} if is_open else {}
    return [element("details", element("summary", title), element("pre", detail), **state)] if detail else []


def _with_code(hint: str) -> list[str]:
    return [element("code", part) if number % 2 else part for number, part in enumerate(hint.split("`"))]


def _findings(findings: list[Finding]) -> Iterator[Markup]:
    cells_seen = set()
    for finding in findings[:_MOST_ROWS]:
        is_open = finding.severity == "error" and finding.cell not in cells_seen  # the first error of each cell
        cells_seen.add(finding.cell)
        rule = element("small", finding.rule)
        yield element(
            "article",
            element("h3", _badge(label(finding)), " ", _in_cell(finding.where, finding.cell), " ", rule),
            element("p", finding.message),
            *_folded("Details", finding.detail, is_open=is_open),
            *_folded("Captured output", finding.output, is_open=is_open),
            element(
                "p", *([f"Waived: {finding.waived}"] if finding.waived else _with_code(finding.hint)), class_="hint"
            ),
            *_next_steps(finding),
        )
    if len(findings) > _MOST_ROWS:
        yield element("p", f"{len(findings) - _MOST_ROWS} more are in report.json.")


def _next_steps(finding: Finding) -> Iterator[Markup]:
    if log := log_path(finding):
        yield element("p", "Log: ", element("code", log), class_="hint")
    if finding.repeat:
        yield element("pre", finding.repeat, class_="command", title="Repeats this failure. Click to select it.")


def _cells(record: Record) -> Markup:
    rows = [
        [element("code", name, class_="cell"), *map(_badge, states), summary]
        for name, *states, summary in grid_rows(record)
    ]
    return element("div", _table([GRID_HEAD, *rows], most_rows=len(rows) + 1), class_="scroll")


def _timeline(record: Record) -> Markup:
    total, start, rows = sum(stage.seconds for stage in record.stages), 0.0, []
    for stage in record.stages:
        bar = _bar(start, stage.seconds, total, stage.status)
        rows.append([stage.name, _badge(stage.status), f"{stage.seconds:.1f} s", bar, stage.summary])
        start += stage.seconds
    return _table(rows, kind="timeline")


def _gpu_grid(file: Artifact) -> Markup:
    archs = list(dict.fromkeys(arch for row in file.gpu_support.values() for arch in row))
    rows = [
        [element("code", library), *(_badge(row[arch]) if arch in row else "" for arch in archs)]
        for library, row in file.gpu_support.items()
    ]
    return element("div", _table([["", *archs], *rows], file.name), class_="scroll")


def _contents(file: Artifact) -> Markup:
    largest = max(file.contents.values())
    rows = ([element("code", name), size(packed), _bar(0, packed, largest)] for name, packed in file.contents.items())
    return _table(rows, f"{file.name}: {size(file.size)} packed")


def _tests(tests: list[TestResult]) -> Iterator[Markup]:
    if not tests:
        return
    yield element("p", count_outcomes(tests))
    for caption, chosen in (
        ("Failed", [test for test in tests if test.outcome in FAILURES]),
        ("Flaky", [test for test in tests if test.outcome == "flaky"]),
        ("Never run", [test for test in tests if not test.was_executed]),
    ):
        rows = [[_badge(t.outcome), _test_name(t), _message(t)] for t in chosen]
        if rows:
            yield _table(rows, f"{caption} ({len(chosen)})")
    if reasons := Counter(test.message for test in tests if test.outcome == "skipped"):
        yield _table(([str(number), reason] for reason, number in reasons.most_common()), "Skips by reason")
    slowest = [test for test in sorted(tests, key=lambda test: -test.seconds)[:10] if test.seconds >= 0.01]
    if slowest:
        most = slowest[0].seconds
        yield _table(([_test_name(t), f"{t.seconds:.2f} s", _bar(0, t.seconds, most)] for t in slowest), "Slowest")


def _message(test: TestResult) -> Markup:
    text = "\n\n".join(filter(None, [test.detail, test.output]))
    return element("div", demangle_text(test.message), *_folded("Traceback and output", text))


def _test_name(test: TestResult) -> Markup:
    return _in_cell(test.id, test.cell)


def _in_cell(name: str, cell: str) -> Markup:
    suffix = [" in ", element("code", cell, class_="cell")] if cell not in ("", name) else []
    return element("span", element("code", name), *suffix)


def _provenance(record: Record) -> Markup:
    facts = {
        "commit": record.source.commit,
        "uncommitted": ", ".join(record.source.dirty),
        "channel": record.channel,
        "Python": record.python,
        "torch": record.torch,
        "hash seed": record.hash_seed,
        "image": str(record.image or ""),
        **record.tools,
        **{f"GPU {n}": ", ".join([g.model, g.architecture, g.driver, *g.shared]) for n, g in enumerate(record.gpus)},
        **{file.name: f"sha256 {file.sha256}" for file in record.files},
    }
    return _table([name, value] for name, value in facts.items() if value)

"""The sentences that a reader needs beside the numbers: how sure they are, and what they leave out."""

from collections.abc import Iterator

from oakbench.command_semantics import DEFAULT_TRACK
from oakbench.documents.units import amount, plural
from oakbench.reporting.choosing import summary_metrics
from oakbench.reporting.comparison import EQUIVALENT_WITHIN
from oakbench.reporting.disclosures import compatibility_notes, disclosures, project_lines
from oakbench.reporting.report import RECALL, Report
from oakbench.reporting.success_text import success_method
from oakbench.reporting.wording import listing, noise_words, said_once, sentence
from oakbench.rows.metrics import TIME, Metric
from oakbench.tokens import SHOWN_CHARACTERS

_BACKGROUND, _DAEMONS = "background_cpu_ms", "daemon_cpu_ms"
_COMMITTED = ("attempts_exact", "attempts_absorbed")
_NOT_COMMITTED = ("attempts_stranded", "attempts_locked", "attempts_failed")
_LOW_RECALL = 0.8
_LARGE_BACKGROUND_SHARE = 0.2


def rounds_advice(report: Report) -> str | None:
    """Say how many rounds an interval would take, if some comparison has too few."""
    metrics = summary_metrics(report) if report.metrics else ()
    results = (result for metric in metrics for result in report.results(metric.name, totals=True))
    needed = max((result.measure.rounds_needed or 0 for result in results), default=0)
    if any(source.stops_early for source in report.sources):
        return "A value shown without a ratio had too few rounds for one." if needed else None
    return f"`--runs {needed}` would give enough rounds for every comparison." if needed else None


def method(report: Report) -> Iterator[str]:
    """Explain the intervals and the words of a detailed report."""
    yield from success_method(report.successes)
    if not report.metrics:
        return
    name = report.metrics[0].name
    if advice := rounds_advice(report):
        yield f"Some values have too few rounds for an interval. {advice}"
    measures = [result.measure for result in report.results(name, totals=True)]
    if (level := report.confidence[name]) and any(measure.has_interval for measure in measures):
        yield (
            f"Values are medians. Brackets hold {level:.1%} confidence intervals, so about 1 in 20 "
            "of the differences shown may be false. "
            f'"About the same" means within {EQUIVALENT_WITHIN:.0%}, or too little to measure.'
        )
    floors = [
        table.noise for s in report.sections if (table := s.tables.get(name)) and noise_words(table.noise)
    ]
    if typical := sorted(floor.typical for floor in floors if floor):
        spread = " to ".join(dict.fromkeys(f"{each:.0%}" for each in (typical[0], typical[-1])))
        yield f"Two measurements of the same thing usually differ by {spread} on this machine."
    if warmups := sum(source.warmups for source in report.sources):
        yield f"Warm-up rounds are left out, with {plural(warmups, 'measurement')}."


def essentials(report: Report) -> Iterator[str]:
    """Yield what would mislead a reader of the summary if it were left unsaid, most important first."""
    yield from _workload(report)
    if not report.sections:
        return
    yield from _uncommitted_files(report)
    yield from _large_omissions(report)
    if "output_tokens" in report.labels.summary_metrics and any(
        cell.remarks.truncated for s in report.sources for *_, cell in s.cells()
    ):
        yield f"Tokens count the first {SHOWN_CHARACTERS:,} characters of an output, which an agent sees."
    disclosed = disclosures(report)
    durability = {name: entry.policy.get("durability") for name, entry in disclosed.items()}
    if len(set(filter(None, durability.values()))) > 1:
        yield from _sentences({name: [text] for name, text in durability.items() if text})
    base = disclosed.get(report.sections[0].baseline)
    for name, entry in disclosed.items():
        if base and entry.kind == base.kind:
            yield from (f"{name}: {text}" for text in entry.texts if text not in base.texts)


def caveats(report: Report) -> Iterator[str]:
    """Yield everything that should be read with the numbers of a detailed report."""
    yield from _workload(report)
    yield from _uncommitted_files(report)
    yield from _hidden_costs(report)
    if report.best:
        yield "The best settings are chosen afterwards, for each operation, which flatters them a little."
    yield from _sentences(compatibility_notes(report))
    entries = disclosures(report).items()
    yield from _sentences({name: [*entry.policy.values(), *entry.texts] for name, entry in entries})


def _workload(report: Report) -> Iterator[str]:
    """Describe the user's repository, and the track if the whole report is of an unusual one."""
    yield from map(sentence, project_lines(report))
    tracks = {s.layout.conditions.track for s in report.sections if not s.layout.contract.of_commands}
    if len(tracks) == 1 and (track := tracks.pop()) != DEFAULT_TRACK:
        yield f"The commands are those of the track {track}: {report.labels.track(track)}."


def _sentences(texts: dict[str, list[str]]) -> list[str]:
    return said_once((name, sentence(text)) for name, own in texts.items() for text in own)


def _uncommitted_files(report: Report) -> Iterator[str]:
    """Say how many of the files that each subject tried to commit in races did not reach the history."""
    counts: dict[str, dict[bool, float]] = {}
    for section in report.sections:
        metrics = section.layout.contract.metrics
        for subject, cells in section.layout.columns.items():
            for name in filter(metrics.__contains__, (*_COMMITTED, *_NOT_COMMITTED)):
                own = counts.setdefault(subject, {True: 0, False: 0})
                own[name in _COMMITTED] += sum(sum(c.values(metrics[name]).values()) for c in cells.values())
    for subject, own in counts.items():
        if own[False]:
            yield f"{subject} left {own[False]:,.0f} of {sum(own.values()):,.0f} files out of the history."


def _large_omissions(report: Report) -> Iterator[str]:
    """Yield what a subject's figures leave out: its daemons, much of an output, or much background work."""
    recalls: dict[str, tuple[float, str, str]] = {}
    background: dict[str, tuple[float, str]] = {}
    with_daemons: dict[str, None] = {}
    for section in report.sections:
        for operation, line in section.tables[TIME].lines.items() if TIME in section.tables else ():
            if section.is_total(operation):
                continue
            label = section.operation_label(operation)
            stated = {subject: section.median(RECALL, operation, subject) for subject in line}
            for subject, measure in line.items():
                recall, best = stated[subject], max(stated, key=lambda name: stated[name] or 0)
                if recall is not None and recall < _LOW_RECALL * (most := stated[best] or 0):
                    recalls[subject] = min(recalls.get(subject, (1, "", "")), (recall / most, label, best))
                if section.median(_DAEMONS, operation, subject) is not None:
                    with_daemons[subject] = None
                cpu_ms = section.median(_BACKGROUND, operation, subject) or 0
                if cpu_ms > max(_LARGE_BACKGROUND_SHARE * measure.median, 10):
                    background[subject] = max(background.get(subject, (0, "")), (cpu_ms, label))
    if with_daemons:
        yield f"For {listing(with_daemons, 3)}, peak memory leaves out that of a daemon or a server."
    for subject, (share, label, best) in recalls.items():
        yield f'For "{label}", {subject} prints only {share:.0%} of the information that {best} does.'
    for subject, (cpu_ms, label) in background.items():
        yield f'{subject} goes on for {amount(cpu_ms, "ms")} of CPU time after "{label}", which is not timed.'


def _hidden_costs(report: Report) -> Iterator[str]:
    """Yield what times alone would hide: background work, incomplete outputs and exact metrics that vary."""
    for metric in report.metrics:
        if metric.noisy and metric.name not in (_BACKGROUND, _DAEMONS):
            continue
        name = report.labels.metric(metric.name)
        varying: dict[str, dict[str, None]] = {}
        notable: dict[tuple[str, str], list[float]] = {}
        for section, operation, subject, _, measure, _ in report.results(metric.name):
            label = f'"{section.operation_label(operation)}"'
            if measure.varies:
                varying.setdefault(subject, {})[label] = None
            elif _is_notable(metric, measure.median):
                notable.setdefault((subject, label), []).append(measure.median)
        for subject, operations in varying.items():
            yield f"{subject}: The {name} of {listing(operations)} should not vary, but does."
        for (subject, label), values in notable.items():
            extremes = dict.fromkeys(amount(value, metric.unit) for value in (min(values), max(values)))
            yield f"{subject}: The {name} of {label} is {' to '.join(extremes)}."


def _is_notable(metric: Metric, value: float) -> bool:
    return value > metric.margin if metric.noisy else metric.unit == "share" and value < 1

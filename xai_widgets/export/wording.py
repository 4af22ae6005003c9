"""Numbers and settings in words, the same in every format."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from xai_widgets.columns import Column, MethodInfo, MetricInfo, Ranking, rankings_of
from xai_widgets.records import Cell, Interval, Record, TaskName, Verdict, percent, shown_score, target_of

UNFINISHED = "Unfinished: some numbers are missing or rest on fewer draws than stated."
OUTLINED = {"segmenter": "region", "detector": "box"}


def number(value: float | None, digits: int = 3) -> str:
    if value is None or value != value:
        return "–"
    if value == 0:
        return "0"
    if 1e-3 <= abs(value) < 1e5:
        rounded = float(f"{value:.{digits}g}")
        text = f"{rounded:.0f}" if abs(rounded) >= 10 ** (digits - 1) else f"{rounded:#.{digits}g}"
    else:
        mantissa, exponent = f"{value:.1e}".split("e")
        text = f"{mantissa}e{int(exponent)}"
    return text.replace("-", "−")


def number_range(interval: Interval | None) -> str:
    if interval is None:
        return ""
    low, high = interval
    digits = 2 if high - low > 0.2 * max(high, -low) else 3  # or a narrow interval could round away from its own value
    return f"({number(low, digits)}{' to ' if low < 0 else '–'}{number(high, digits)})"


def percent_range(interval: Interval | None) -> str:
    if interval is None or interval[1] < 0.0005:
        return ""
    return f"({'0' if interval[0] < 0.0005 else percent(interval[0])[:-1]}–{percent(interval[1])})"


def value_text(column: Column, value: float | None) -> str:
    """A dash for None or NaN."""
    return percent(value) if column.format == "percent" and value == value else number(value)


def interval_text(column: Column, interval: Interval | None) -> str:
    """The interval in brackets; empty for None or NaN."""
    if interval is None or any(end is None or end != end for end in interval):
        return ""
    return percent_range(interval) if column.format == "percent" else number_range(interval)


def detail_text(column: Column, cell: Cell) -> str:
    """What stands beside a cell's value."""
    return interval_text(column, cell.interval) or cell.detail


def marks_of(record: Record, method: str) -> str:
    """The marks of the verdicts that name the method."""
    return "".join(r.mark for name, r in rankings_of(record.metrics).items() if record.verdicts[name].best == method)


def verdict_lines(verdicts: Mapping[str, Verdict], rankings: Mapping[str, Ranking], advice: str | None) -> list[str]:
    """The advice, then each verdict after its question."""
    lines = [f"{ranking.mark} {ranking.question}: {verdicts[name].text}" for name, ranking in rankings.items()]
    return [advice, *lines] if advice else lines


def verdicts_text(record: Record) -> str:
    return " ".join(verdict_lines(record.verdicts, rankings_of(record.metrics), record.advice))


def explained(record: Record) -> str:
    """The class or the detection, with its probability, its score, or its region's area."""
    target = target_of(record)
    if record.task == "segmenter" and record.region is not None:
        return f"{target.label} (area {percent(float(record.region.double().mean()))})"
    return f"{target.label} ({'score ' if record.task == 'detector' else ''}{shown_score(record, target)})"


def headline(record: Record) -> str:
    return " · ".join(filter(None, [explained(record), record.model_name, record.image_name]))


def settings_line(record: Record) -> str:
    settings, depended_on = record.settings, {name for method in record.methods.values() for name in method.settings}
    of_metrics = {name for metric in record.metrics for name in metric.depends_on}
    parts = [
        *(metric.summary for metric in record.metrics),
        f"{settings.ig_steps} path steps" if "ig_steps" in depended_on else "",
        settings.baseline_in_words if "baseline" in depended_on | of_metrics else "",
        *(f"{name} {settings[name]}" for name in sorted(depended_on - {"ig_steps", "baseline", "layer", "seed"})),
        f"Grad-CAM at {settings.layer}" if "layer" in depended_on and bool(settings.layer) else "",
        f"seed {settings.seed}",
    ]
    line = " · ".join(filter(None, parts))
    return line[0].upper() + line[1:]


def score_of(output: str, task: TaskName | None) -> str:
    """The word for what is explained, in a model with this `output` setting and this task."""
    word = "value" if output == "value" else "logit"
    return {"segmenter": f"mean {word}", "detector": "score"}.get(task or "", word)


def noun_of(record: Record) -> str:
    """The word for what `target` chooses."""
    if record.task == "detector":
        return "detection"
    return "prompt" if record.settings.prompts else "output" if record.settings.output == "value" else "class"


def score_title(record: Record) -> str:
    """What is explained, as an axis names it."""
    owner = "region" if record.task == "segmenter" else noun_of(record)
    return f"the {owner}'s {score_of(record.settings.output, record.task)}"


def score_in_full(record: Record) -> str:
    """What is explained, as a methods section defines it."""
    label, score = target_of(record).label, score_of(record.settings.output, record.task)
    if record.task == "detector":
        return f"a detection of {label} (its score is the highest IoU × confidence among the boxes of that class)"
    if record.task == "segmenter":
        where = "a chosen region" if record.settings.region else "the pixels where it is predicted"
        return f"the {score} of the class {label} over {where}"
    if record.settings.prompts:
        return f"the logit of the prompt “{label}”"
    return f"the value of {label}" if score == "value" else f"the logit of the class {label}"


def outlines_in_words(records: Sequence[Record]) -> str:
    """A key to the lines on the tiles. Empty if there are none."""
    has_mask = any(record.mask is not None for record in records)
    kinds = dict.fromkeys(OUTLINED[record.task] for record in records if record.task in OUTLINED)
    if not kinds:
        return "Outline: the mask." if has_mask else ""
    return f"Yellow outline: the explained {' or '.join(kinds)}.{' Green outline: the mask.' if has_mask else ''}"


def in_terms_of(score: str, text: str) -> str:
    """One of our sentences on the logit, with the word from `score_of`."""
    return text.replace("the logit", f"the {score}")


def methods_paragraph(
    subject: str, methods: Iterable[MethodInfo], metrics: Iterable[MetricInfo], seed: int, score: str = "logit"
) -> str:
    """What was computed, for a paper's methods section."""
    methods, metrics = list(methods), list(metrics)

    def described(method: MethodInfo) -> str:
        details = [*(cited.split(")")[0].replace(" (", ", ") for cited in method.references), *method.details]
        return f"{method.title} ({'; '.join(details)})" if details else method.title

    sources = [*(metric.references for metric in metrics), *(method.references for method in methods)]
    references = dict.fromkeys(cited for some in sources for cited in some)
    sentences = [
        f"We explained {subject} with {', '.join(map(described, methods))}.",
        *(in_terms_of(score, metric.description) for metric in metrics),
        f"Intervals are 95%. Computed with xai-widgets, seed {seed}.",
        f"References: {'; '.join(references)}." if references else "",
    ]
    return " ".join(filter(None, sentences))


def why_blank(record: Record, name: str) -> str | None:
    """Why the method's map is zero everywhere; None if it is not."""
    if name not in record.attributions or record.attributions[name].any():
        return None
    noun = noun_of(record)
    method = record.methods[name]
    if method.layer or "layer" in method.settings:
        layer = method.layer or record.settings.layer
        return f"Blank: at layer {layer}, no place counts for this {noun}, and Grad-CAM keeps only those that do."
    if "baseline" in method.settings and bool((record.input == record.baseline).all()):
        return "Blank: the input equals the baseline, and this method explains their difference."
    reasons = {
        "gradient": f"the {noun}'s score does not change with any pixel here",
        "integrated_gradients": f"the {noun}'s score does not change on the way from the baseline",
        "guided_backprop": f"no active unit raises the {noun}'s score, and this method follows only those",
    }
    plain = name.removeprefix("smooth_").partition("@")[0]
    return f"Blank: {reasons.get(plain, 'the method gave zero for every pixel')}."

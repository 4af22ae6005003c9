"""What a study's rows say, with the uncertainty that comes from the choice of images."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import kendalltau

from xai_widgets.export import markup
from xai_widgets.export.study_report import summary_tables
from xai_widgets.metrics.dots import Array
from xai_widgets.metrics.infidelity import t_point
from xai_widgets.metrics.verdict import LEAST_LEAD
from xai_widgets.records import Verdict

COLUMNS = ["model", "image", "method", "explained", "sensitivity", "controls", "correct", "error"]
_RESAMPLES = 1000
_FEWEST_IMAGES = 5
_TABLE = [
    "model", "method", "images", "errors", "explained", "explained_low", "explained_high",
    "sensitivity", "sensitivity_low", "sensitivity_high", "mean_rank", "beats_controls", "best",
]  # fmt: skip


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    table: pd.DataFrame  # a row for each model and method
    win_rates: pd.DataFrame  # a row for each model, method and opponent
    by_prediction: pd.DataFrame | None  # `table`, split by `correct`; None without targets
    agreement: float | None  # mean Kendall's τ between two models' rankings
    verdict: Verdict
    status: str  # how much is in, and how much failed
    _titles: Mapping[str, str]

    def _tables(self) -> list[markup.Table]:
        return summary_tables(self.table, self.win_rates, self.by_prediction, self._titles)

    def __repr__(self) -> str:
        main = self._tables()[0]
        return "\n".join(
            [self.verdict.text, self.status, pd.DataFrame(main.rows, columns=main.header).to_string(index=False)]
        )

    def _repr_html_(self) -> str:
        body = markup.html_paragraphs([self.verdict.text, self.status]) + "".join(
            map(markup.html_table, self._tables())
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def bootstrap_intervals(values: Array) -> Array:
    """(2, columns): 95% percentile intervals of each column's mean, resampling rows. NaN is left out."""
    known = np.isfinite(values)
    filled, count = np.where(known, values, 0), len(values)
    generator, means = np.random.default_rng(0), []
    for _ in range(_RESAMPLES // 50):
        weights = np.stack(
            [np.bincount(generator.integers(count, size=count), minlength=count) for _ in range(50)]
        ).astype(float)
        drawn = weights @ known
        means.append(np.divide(weights @ filled, drawn, out=np.full(drawn.shape, np.nan), where=drawn > 0))
    bounds = pd.DataFrame(np.vstack(means)).quantile([0.025, 0.975]).to_numpy()
    return np.where(known.sum(0) > 1, bounds, np.nan)


def _wide(rows: pd.DataFrame, column: str, methods: list[str]) -> pd.DataFrame:
    return rows.pivot(index="image", columns="method", values=column).reindex(columns=methods).astype(float)


def _leads(differences: pd.Series, by: float = 0.0) -> bool:
    paired = differences.dropna()
    if len(paired) < _FEWEST_IMAGES:
        return False
    return bool(paired.mean() > max(by, 1e-6, t_point(len(paired)) * paired.sem()))


def _one_model(rows: pd.DataFrame, methods: list[str]) -> pd.DataFrame:
    explained, sensitivity = _wide(rows, "explained", methods), _wide(rows, "sensitivity", methods)
    margins = explained - _wide(rows, "controls", methods)
    low, high = bootstrap_intervals(np.hstack([explained, sensitivity])).reshape(2, 2, -1)
    scored = explained.dropna(axis=1, how="all")
    best = None
    if len(scored.columns):
        leader = scored.mean().idxmax()
        if _leads(margins[leader], LEAST_LEAD) and all(
            _leads(scored[leader] - scored[other]) for other in scored if other != leader
        ):
            best = leader
    columns = {
        "images": explained.count(),
        "errors": rows.groupby("method").error.count().reindex(methods, fill_value=0),
        **{"explained": explained.mean(), "explained_low": low[0], "explained_high": high[0]},
        **{"sensitivity": sensitivity.mean(), "sensitivity_low": low[1], "sensitivity_high": high[1]},
        "mean_rank": scored.dropna().rank(axis=1, ascending=False).mean().reindex(methods),
        "beats_controls": (margins >= LEAST_LEAD).where(margins.notna()).astype(float).mean(),
        "best": [method == best for method in methods],
    }
    return pd.DataFrame(columns, index=methods).rename_axis("method").reset_index()


def _win_rates(model: str, rows: pd.DataFrame, methods: list[str]) -> list[tuple[Any, ...]]:
    """A tie counts as half a win."""
    explained = _wide(rows, "explained", methods)
    signs = {pair: np.sign(explained[pair[0]] - explained[pair[1]]) for pair in itertools.permutations(methods, 2)}
    return [(model, *pair, (sign.mean() + 1) / 2, sign.count()) for pair, sign in signs.items()]


def _agreement(table: pd.DataFrame) -> float | None:
    means = table.pivot(index="method", columns="model", values="explained")
    pairs = (means[list(pair)].dropna() for pair in itertools.combinations(means.columns, 2))
    taus = [kendalltau(*pair.to_numpy(float).T).statistic for pair in pairs if (pair.nunique() > 1).all()]
    return float(np.mean(taus)) if taus else None


def _verdict(table: pd.DataFrame, titles: Mapping[str, str], agreement: float | None) -> Verdict:
    count, wins = table[table.images > 0].model.nunique(), table[table.best.astype(bool)].method.value_counts()
    if count == 0:
        return Verdict(None, "No verdict: no image has been scored.")
    tail = "." if agreement is None else f"; the models' rankings agree with a mean Kendall's τ of {agreement:.2f}."
    if len(wins) == 1 and wins.iloc[0] == count:
        where = f" on all {count} models" if count > 1 else ""
        return Verdict(
            wins.index[0],
            f"{titles[wins.index[0]]} predicts the model best{where}, ahead of every other method and "
            f"the controls{tail}",
        )
    if wins.empty:
        if table.images.max() < _FEWEST_IMAGES:
            return Verdict(None, f"No winner: too few images are scored{tail}")
        return Verdict(None, f"No winner: no method clearly leads both the others and the controls{tail}")
    parts = [f"{titles[method]} wins on {won}" for method, won in wins.items()]
    parts += [f"no method clearly does on {count - wins.sum()}"] * int(wins.sum() < count)
    return Verdict(None, f"No overall winner: of {count} models, {', '.join(parts)}{tail}")


def summarise(frame: pd.DataFrame, manifest: Mapping[str, Any]) -> Summary:
    titles = {name: method["title"] for name, method in manifest["methods"].items()}
    methods = list(titles)
    groups = dict(list(frame.groupby("model")))
    by_model = {model: groups[model] for model in manifest["models"] if model in groups}
    tables = [_one_model(rows, methods).assign(model=model) for model, rows in by_model.items()]
    table = pd.concat(tables, ignore_index=True)[_TABLE] if tables else pd.DataFrame(columns=_TABLE)
    split = [
        _one_model(part, methods).assign(model=model, correct=bool(correct))
        for model, rows in by_model.items()
        for correct, part in reversed(list(rows.groupby("correct")))
    ]
    wins = [row for model, rows in by_model.items() for row in _win_rates(model, rows, methods)]
    done = {model: len(rows) // len(methods) for model, rows in by_model.items()}
    planned = sum(max(model["images"], done.get(name, 0)) for name, model in manifest["models"].items())
    errors = frame.error.dropna()
    status = (
        f"{'Unfinished: ' * (sum(done.values()) < planned)}{sum(done.values()):,} of {planned:,} pairs of image "
        "and model are in"
    )
    status += (
        f", with {len(errors):,} error rows (the commonest: {errors.mode()[0][:200].rstrip('.')})."
        if len(errors)
        else ", with no errors."
    )
    agreement = _agreement(table)
    return Summary(
        table=table,
        win_rates=pd.DataFrame(wins, columns=["model", "method", "opponent", "win_rate", "images"]),
        by_prediction=pd.concat(split, ignore_index=True)[["model", "correct", *_TABLE[1:]]] if split else None,
        agreement=agreement,
        verdict=_verdict(table, titles, agreement),
        status=status,
        _titles=titles,
    )

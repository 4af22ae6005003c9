"""Numbers and settings in words, the same in every format."""

from __future__ import annotations

from xai_widgets.records import Interval, Record, percent, target_of
from xai_widgets.settings import Settings

UNFINISHED = "Unfinished: some numbers are missing or rest on fewer draws than stated."
REFERENCES = {
    "metrics": "Yeh et al. (2019), On the (In)fidelity and Sensitivity of Explanations, NeurIPS",
    "guided_backprop": "Springenberg et al. (2015), Striving for Simplicity: The All Convolutional Net, ICLR Workshop",
    "integrated_gradients": "Sundararajan et al. (2017), Axiomatic Attribution for Deep Networks, ICML",
    "grad_cam": (
        "Selvaraju et al. (2017), Grad-CAM: Visual Explanations from Deep Networks via Gradient-based "
        "Localization, ICCV"
    ),
    "gradient": "Simonyan et al. (2014), Deep Inside Convolutional Networks, ICLR Workshop",
    "smooth": "Smilkov et al. (2017), SmoothGrad: Removing Noise by Adding Noise, arXiv:1706.03825",
}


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
    digits = 2 if high - low > 0.2 * high else 3  # or a narrow interval could round away from its own value
    return f"({number(low, digits)}–{number(high, digits)})"


def percent_range(interval: Interval | None) -> str:
    if interval is None or interval[1] < 0.0005:
        return ""
    return f"({'0' if interval[0] < 0.0005 else percent(interval[0])[:-1]}–{percent(interval[1])})"


def headline(record: Record) -> str:
    target = target_of(record)
    return " · ".join(
        filter(None, [f"{target.label} {percent(target.probability)}", record._model_name, record._image_name])
    )


def _baseline(settings: Settings) -> str:
    return f"{settings.baseline} baseline" if isinstance(settings.baseline, str) else "custom baseline"


def _draws(count: int) -> str:
    return f"{count:,} draw{'s' * (count != 1)}"


def perturbation_in_words(settings: Settings) -> str:
    if settings.perturbation == "gaussian":
        return f"Gaussian noise, σ = {settings.noise_std:g}"
    return f"square removal, side {settings.square_size:g} of the image"


def settings_line(record: Record) -> str:
    settings = record.settings
    estimator = "Stein estimator" if record.estimator == "stein" else "plain sampling"
    parts = [f"Infidelity: {perturbation_in_words(settings)}, {_draws(settings.n_samples)}, {estimator}"]
    if settings.sensitivity_draws:
        parts.append(f"sensitivity: r = {settings.radius:g}, {_draws(settings.sensitivity_draws)}")
    if any("integrated_gradients" in name for name in record.scores):
        parts.append(f"{settings.ig_steps} path steps")
    parts += [_baseline(settings), *([f"layer {settings.layer}"] if settings.layer else []), f"seed {settings.seed}"]
    return " · ".join(parts)


def methods_paragraph(subject: str, titles: dict[str, str], settings: Settings, *, stein: bool) -> str:
    """What was computed, for a paper's methods section."""
    cited = ["metrics"]
    described = []
    for name, title in titles.items():
        base = name.removeprefix("smooth_").replace("guided_grad_cam", "grad_cam")
        keys = [
            key
            for key in (base, "smooth" if name.startswith("smooth_") else "")
            if key in REFERENCES and key != "metrics"
        ]
        details = [REFERENCES[key].split(")")[0].replace(" (", ", ") for key in keys]
        if base == "integrated_gradients":
            details.append(
                f"{settings.ig_steps} Gauss-Legendre steps, {_baseline(settings)}, scored by its mean gradient"
            )
        if base == "grad_cam" and settings.layer:
            details.append(f"layer {settings.layer}")
        described.append(f"{title} ({'; '.join(details)})" if details else title)
        cited += keys
    removal = f", {_baseline(settings)}" if settings.perturbation == "square" else ""
    estimator = "from the model's gradients at the draws, through Stein's identity" if stein else "by plain sampling"
    text = (
        f"We explained {subject} with {', '.join(described)}. "
        "Infidelity (Yeh et al., 2019) is the mean squared error of a "
        f"map's predicted drop in the logit ({perturbation_in_words(settings)}{removal}; "
        f"{_draws(settings.n_samples)}), "
        f"estimated {estimator}. Explained is the share of the logit's mean squared drop that the best non-negative "
        "rescaling of the map predicts. Controls are a uniform map, a centre blob and 100 random maps. "
    )
    if settings.sensitivity_draws:
        text += (
            f"Max-sensitivity is the largest relative L2 change of the map over {_draws(settings.sensitivity_draws)} "
            f"of uniform noise with radius {settings.radius:g}. "
        )
    references = "; ".join(REFERENCES[key] for key in dict.fromkeys(cited))
    return f"{text}Intervals are 95%. Computed with xai-widgets, seed {settings.seed}. References: {references}."


def python_call(record: Record) -> str:
    """The `evaluate` call that gives this result, from the user's own variables `model` and `img`."""
    settings, defaults = record.settings, Settings()
    arguments = ["model", "img"]
    if settings.methods != defaults.methods:
        listed = (repr(m) if isinstance(m, str) else f"my_methods[{m.name!r}]" for m in settings.methods)
        arguments.append(f"methods=[{', '.join(listed)}]")
    for name, value in settings.items():
        if name in ("methods", "metrics", "device") or value is None:
            continue
        if not isinstance(value, str | int | float):
            arguments.append(f"{name}={name}")
        elif value != defaults[name]:
            arguments.append(f"{name}={value!r}")
    return f"evaluate({', '.join(arguments)})"

"""Finds Grad-CAM's layer. The graph says which maps come last, and an experiment how their cells lie."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from torch import Tensor, nn

from xai_widgets.axes import KINDS, PICTURE, VOLUME
from xai_widgets.errors import Caution, Unavailable
from xai_widgets.models.feature_maps.coverage import (
    Crop,
    Extent,
    after_centred_crops,
    centred_crop,
    covered_box,
    margins_of,
    resamples,
    whole,
)
from xai_widgets.models.feature_maps.layers import NO_FEATURE_MAP, Branch, Layer
from xai_widgets.models.feature_maps.layouts import Layout, follows_image, possible_layouts
from xai_widgets.models.feature_maps.lineage import Lineage, first_met
from xai_widgets.models.feature_maps.probe import Fit, LayoutProbe
from xai_widgets.models.feature_maps.stages import MOST_STAGES, stage_ends
from xai_widgets.models.feature_maps.survey import CandidateTensor, Survey
from xai_widgets.models.feature_maps.trimming import trimmed_ends
from xai_widgets.models.graph.ops import operation
from xai_widgets.models.graph.rectifiers import rectifier_kind

_POOLED = "comes after pooling, so its values have no place on the image"
_MISPLACED = "has cells that do not lie on a grid over the image: they are reordered, or pooled along one axis"
_NOT_OF_THE_PICTURE = "does not depend on the picture"
_WARPED = "comes after a warp or a zoom (grid_sample or a region of interest), so its cells do not lie on the image"
_REMEMBERS = "whose steps hold what they remember, and not only what lies at their place"
_PARTLY_WARPED = (
    "Part of what reaches Grad-CAM's layer is warped or zoomed (grid_sample or a region of interest), and may not line "
    "up with the image. To leave that part out, pass an earlier layer."
)
_PLACES = ("output", "input", "operator")


@dataclass(frozen=True)
class _Reading:
    """What the evidence says of one tensor."""

    layout: Layout | None
    fault: str = ""  # why it is no feature map
    doubt: str = ""  # if its layout could not be verified


class LayerSearch:
    """One surveyed pass and one probe of at most `batch` images a call. It holds their tensors, so do not keep it."""

    least_padding = 0.05  # of a side; less only feeds later unpadded kernels
    several = (
        "Grad-CAM adds up the maps of {} separate branches, such as an ensemble's members or an image's flips, each by "
        "its share of the logit."
    )

    def __init__(self, model: nn.Module, logits_of: Callable[[Tensor], Tensor], x: Tensor, batch: int) -> None:
        self._survey = survey = Survey(model, logits_of, x)
        self._lineage = Lineage(survey.picture, survey.logits)
        self._probe = LayoutProbe(model, logits_of, x, batch)
        self._outside = sorted((one for one in survey.candidates if not one.in_attention), key=lambda one: one.time)
        self._readings: dict[CandidateTensor, _Reading] = {}
        self._boxes: dict[CandidateTensor, Extent | None] = {}
        self._histories: dict[CandidateTensor, list[CandidateTensor]] = {}
        self._passed_over: list[CandidateTensor] = []

    def names(self) -> list[str]:
        """The names of the modules whose outputs can be asked for."""
        known = {one.site.shape[:2] for one, reading in self._readings.items() if reading.layout and not reading.fault}
        outputs = (one for one in self._survey.candidates if one.site.place == "output")
        return list(dict.fromkeys(one.name for one in outputs if one.guess or one.site.shape[:2] in known))

    @property
    def why_none(self) -> str:
        """Why there may be no default layer."""
        if (views := self._survey.views) > 1 and len(self._survey.image) != PICTURE:
            return (
                f"the model runs on {views} slices, frames or pieces as a batch, so no feature map covers the whole "
                f"{KINDS[len(self._survey.image)]}. Use 'occlusion' for a coarse map"
            )
        if views > 1:
            return (
                f"the model turns each image into a batch of {views} (flips, crops or tiles), whose maps cannot be "
                "placed on the image. Run each through the inner model in a call of its own, or pass that model"
            )
        if misplaced := self._misplaced():
            return f"the model's last feature map {self._reading(misplaced).fault}, and no earlier one can be used"
        if recurrent := self._recurrent:
            return f"no feature map comes before {recurrent[0].name}, {_REMEMBERS}. Use 'occlusion' for a coarse map"
        return NO_FEATURE_MAP

    @property
    def _recurrent(self) -> list[CandidateTensor]:
        """The outputs of recurrent layers, whose maps would show evidence later than it occurs."""
        return [one for one in self._outside if one.is_recurrent and len(self._survey.image) != PICTURE]

    def _remembers(self, one: CandidateTensor) -> bool:
        return any(other.edge.node in self._lineage.ancestors(one.edge.node) for other in self._recurrent)

    def _misplaced(self) -> CandidateTensor | None:
        """The last map that was passed over because its cells lie elsewhere than on the image."""
        faults = (_MISPLACED, _WARPED)
        return next((one for one in self._passed_over if one.guess and self._reading(one).fault in faults), None)

    @functools.cached_property
    def default(self) -> Layer | None:
        """The last feature map that reaches the output, or that of each separate branch."""
        if not (last := self._last_maps([one for one in self._outside if not self._remembers(one)])):
            return None
        notes = [f"Grad-CAM passes over {one.name}, {_REMEMBERS}." for one in self._recurrent[:1]]
        if misplaced := self._misplaced():
            notes.append(f"Grad-CAM passes over {misplaced.name}, which {self._reading(misplaced).fault}.")
        separate = self._separate(last)
        chosen = [
            self._before_the_class_token(one, self._history(one) if separate[1:] else self._outside) for one in separate
        ]
        if others := [one.name for one in last if one not in separate]:
            notes.append(
                f"Grad-CAM's layer is not the only branch that reaches the output: {' and '.join(others[:3])} "
                f"{'do' if others[1:] else 'does'} too, and its map leaves that out. Pass layer to see another."
            )
        name = " + ".join(sorted({one.name for one, _ in chosen}))
        return self._layer(name, [*zip(separate, chosen, strict=True)], notes)

    def named(self, name: str) -> Layer | None:
        """A module's output. If the module runs several times, that of its last run in each separate branch.

        Raises Unavailable if its map would be misplaced.
        """
        runs = [one for one in self._survey.candidates if (one.name, one.site.place) == (name, "output")][::-1]
        separate, notes = self._separate(runs), []
        self._watch(separate)
        if not (usable := [one for one in separate if self._reading(one).layout]):
            return None
        better = f", such as {self.default.name}" if self.default and self.default.name != name else ""
        if faults := [fault for one in usable if (fault := self._reading(one).fault)]:
            raise Unavailable(f"it {faults[0]}. Pass another layer{better}")
        if len(runs) > len(separate):
            notes.append(
                f"Grad-CAM's layer {name} runs {len(runs)} times, and its last run is used. For another, pass the "
                "layer before or after that one."
            )
        if any(map(self._remembers, usable)):
            notes.append(Caution(f"Grad-CAM's map at {name} comes from a recurrent layer, {_REMEMBERS}."))
        chosen = [(one, (one, self._patches_of(one))) for one in usable]
        if not any(_feeds_patches(*pair) for _, pair in chosen):
            notes.append(
                Caution(
                    f"Grad-CAM's map at {name} is blank: from there on, the model reads only the class token. Pass "
                    f"an earlier layer{better}."
                )
            )
        return self._layer(name, chosen, notes)

    def stage_ends(self) -> list[Layer]:
        """The last few stages' ends before the default layer, in order, without any whose map would be in doubt."""
        if self.default is None:
            return []
        last = next(one for one in self._outside if one.site == self.default.branches[-1].site)
        names = stage_ends(self._history(last))[-MOST_STAGES:]
        self._watch([one for one in self._outside if one.name in names])  # one experiment for all
        found = []
        for name in names:
            with suppress(Unavailable):
                layer = self.named(name) if name != self.default.name else None
                if layer and not any(isinstance(note, Caution) for note in layer.notes):
                    found.append(layer)
        return found

    def _layer(
        self, name: str, chosen: list[tuple[CandidateTensor, tuple[CandidateTensor, Layout]]], notes: list[str]
    ) -> Layer:
        """`chosen` has, for each branch, the tensor that was examined, and the one to read with its layout."""
        branches = tuple(self._branch(one, layout, self._box(tested)) for tested, (one, layout) in reversed(chosen))
        for tested, _ in chosen:
            if doubt := self._reading(tested).doubt:
                notes.append(f"The cells of Grad-CAM's layer do not tell the image's halves apart, so {doubt}.")
            if any(map(resamples, self._lineage.ancestors(tested.edge.node))):
                notes.append(Caution(_PARTLY_WARPED))
        if len(branches) > 1:
            notes.append(self.several.format(len(branches)))
        if any(branch.layout.turn or branch.layout.flips for branch in branches):
            notes.append("Grad-CAM's layer is stored flipped or transposed, and was turned to match the input.")
        margins = [margin for one in branches if one.box for margin in margins_of(one.box, self._survey.image)]
        if len(size := self._survey.image) == VOLUME:
            axes = zip("DHW", size, *(branch.layout.upright_grid for branch in branches), strict=True)
            if flat := " and ".join(letter for letter, length, *cells in axes if max(cells) == 1 < length):
                notes.append(f"Grad-CAM's layer has one cell along {flat}. For a finer map, pass an earlier layer.")
        if any(margin < 0 for margin in margins):
            notes.append("The model pads its input, so the part of Grad-CAM's map beyond the image was cut off.")
        if any(margin > 0 for margin in margins):
            notes.append("The model crops its input or a feature map, so Grad-CAM's map covers only that part.")
        if any(branch.trimmed for branch in branches):
            notes.append(
                "Unpadded kernels trim Grad-CAM's layer, so its map was laid where its cells are, unstretched."
            )
        return Layer(name, branches, tuple(dict.fromkeys(notes)))

    def _branch(self, one: CandidateTensor, layout: Layout, box: Extent | None) -> Branch:
        if box or layout.turn or layout.flips or len(layout.grid) == PICTURE:  # a picture's is stretched, by custom
            return Branch(one.site, layout, box)
        return Branch(one.site, layout, trimmed=trimmed_ends(self._survey.picture, one.key, layout.grid))

    def _last_maps(self, among: list[CandidateTensor]) -> list[CandidateTensor]:
        """Latest first. One that turns out to be no feature map makes way for those before it."""
        usable = (one for one in among if not _is_part_of_pooling(one))
        # One tensor has many names; the outermost module's is the one that people know.
        maps = {one.key: one for one in sorted(usable, key=_rank)[::-1]}
        while last := self._lineage.last_maps(maps) if maps else []:
            if not (wrong := [one for one in last if not self._lineage.has_weights(one)]):
                weighings = self._lineage.weighings(last) if len(last) > 1 else set()
                last = [one for one in last if one not in weighings] or last
                # After one miss more may follow, and each would cost a batch.
                if self._passed_over and not all(self._probe.has_seen(one.site) for one in last):
                    self._probe.watch(one.site for one in self._outside)
                self._watch(last)
                if not (wrong := [one for one in last if self._reading(one).fault]):
                    return last
                self._passed_over += wrong
            for one in wrong:
                del maps[one.key]
        return []

    def _history(self, last: CandidateTensor) -> list[CandidateTensor]:
        """The maps that it is made from, itself included, in order."""
        if last not in self._histories:
            nodes = self._lineage.ancestors(last.edge.node)
            self._histories[last] = [one for one in self._outside if one.edge.node in nodes] or [last]
        return self._histories[last]

    def _separate(self, maps: list[CandidateTensor]) -> list[CandidateTensor]:
        """Each of the maps that shares no features with one listed before it."""
        separate, taken = maps[:1], set(self._history(maps[0]) if maps[1:] else ())
        for one in maps[1:]:
            if not any(map(self._lineage.has_weights, taken.intersection(self._history(one)))):
                separate.append(one)
                taken.update(self._history(one))
        return separate

    def _earlier_maps(self, last: CandidateTensor) -> list[CandidateTensor]:
        """The first map of each shape before `last`: positions have had least time to mix there."""
        of_modules = [one for one in self._history(last) if one.site.place == "output"] or self._history(last)
        return sorted({one.site.shape: one for one in reversed(of_modules)}.values(), key=lambda one: one.time)

    def _watch(self, maps: list[CandidateTensor]) -> None:
        self._probe.watch(seen.site for one in maps for seen in (one, *self._earlier_maps(one)))

    def _box(self, last: CandidateTensor) -> Extent | None:
        first = next((one for one in self._history(last) if self._lineage.has_weights(one)), last)
        if first not in self._boxes:
            is_placed = self._lineage.is_of_the_picture(first)
            self._boxes[first] = covered_box(self._survey.picture, first, self.least_padding) if is_placed else None
        box, crops = self._boxes[first], self._later_crops(first, last)
        return after_centred_crops(box or whole(self._survey.image), crops) if crops else box

    def _later_crops(self, first: CandidateTensor, last: CandidateTensor) -> list[Crop]:
        """The crops between the two maps, in order. With padding between them, a crop may only undo it."""
        between = self._lineage.ancestors(last.edge.node) - self._lineage.ancestors(first.edge.node)
        crops = {node: crop for node in between if (crop := centred_crop(node, self._history(last)))}
        if not crops or any("Pad" in node.name() for node in between) or not self._lineage.is_of_the_picture(last):
            return []
        nodes = sorted(crops, key=lambda node: node._sequence_nr())
        return [crops[node] for node in nodes if self._lineage.is_only_way(node, last)]

    def _fit(self, one: CandidateTensor, likeliest: Layout | None) -> Fit | None:
        others = functools.partial(possible_layouts, one.site.shape, self._survey.image, self._survey.grids)
        return self._probe.best_fit(one.site, likeliest, others, self._box(one))

    def _reading(self, one: CandidateTensor) -> _Reading:
        if one not in self._readings:
            self._readings[one] = self._read(one)
        return self._readings[one]

    def _read(self, one: CandidateTensor) -> _Reading:
        if not self._lineage.is_of_the_picture(one) and self._probe.is_still(one.site):
            return _Reading(one.guess, _NOT_OF_THE_PICTURE)
        if self._lineage.is_warped(one):
            return _Reading(one.guess, _WARPED)
        fit = self._fit(one, one.guess)
        if fit and min(fit.layout.grid) == 1 and not follows_image(fit.layout.upright_grid, self._survey.image):
            return _Reading(
                fit.layout, _POOLED if self._lineage.is_pooled(one) and not fit.is_confirmed else _MISPLACED
            )
        if fit and fit.is_confirmed:
            return _Reading(fit.layout)
        if self._lineage.is_pooled(one):
            return _Reading(one.guess, _POOLED)
        if fit and fit.is_refuted:
            return _Reading(one.guess, _MISPLACED)
        for earlier in reversed(self._earlier_maps(one)):
            if (known := self._fit(earlier, earlier.guess)) and known.is_confirmed:
                if (layout := self._carried_over(known.layout, earlier, one)) is None:
                    break
                own = self._probe.fit(one.site, layout, self._box(one))
                if own.is_refuted:
                    return _Reading(layout, _MISPLACED)
                return _Reading(
                    layout, doubt=f"its layout was followed from {earlier.name}" if own.correlation < 0.2 else ""
                )
        doubt = "its layout could not be verified, and was taken from its shape. To check it, pass an earlier layer"
        return _Reading(one.guess, doubt=doubt) if one.guess else _Reading(None, _MISPLACED)

    def _carried_over(self, known: Layout, earlier: CandidateTensor, one: CandidateTensor) -> Layout | None:
        """The layout of `one`, if it continues an earlier map whose layout is known."""
        shape, before = one.site.shape, earlier.site.shape
        if shape == before or (len(shape) == len(before) == 3 and shape[:2] == before[:2] and known.has_channels_last):
            return known
        if one.guess is None or (one.guess.is_tokens and one.guess.grid != known.grid):
            return None
        layout = replace(one.guess, turn=known.turn, flips=known.flips)
        return layout if layout.is_tokens or follows_image(layout.upright_grid, self._survey.image) else None

    def _patches_of(self, one: CandidateTensor) -> Layout:
        layout = self._reading(one).layout
        assert layout is not None
        if layout.first_patch and layout.order != "NCT":
            used = one.gradient.abs().sum(2).flatten().cpu() > 0
            ends_in_patches = layout.first_patch + math.prod(layout.grid) == len(used)
            if (
                ends_in_patches and bool(used.any()) and not bool(used[: math.prod(layout.grid)].any())
            ):  # the class token comes last
                return replace(layout, first_patch=0)
        return layout

    def _before_the_class_token(
        self, last: CandidateTensor, earlier: list[CandidateTensor]
    ) -> tuple[CandidateTensor, Layout]:
        """The map itself; or, if only its class token is read, the norm before the last attention."""
        if _feeds_patches(last, layout := self._patches_of(last)):
            return last, layout
        alike = [one for one in reversed(earlier) if one.site.shape == last.site.shape]
        useful = (one for one in sorted(alike, key=lambda one: not one.is_norm) if _feeds_patches(one, layout))
        return next(useful, last), layout


def _is_part_of_pooling(one: CandidateTensor) -> bool:
    """Such a step adds no features, and may stretch them or bend their gradients.

    VGG pools to 7×7 whatever its input. A generalised mean takes a floor and a power, and log-sum-exp an exponential.
    """
    node = one.edge.node
    if len(one.site.shape) == 3:  # a signal is pooled as a picture of one row, and then squeezed
        (node, _), *_ = first_met([one.key], lambda edge: operation(edge[0]) not in ("Clone", "Squeeze", "AsStrided"))
    step = operation(node)
    is_floor = step in ("Clamp", "ClampMin") and not rectifier_kind(one.edge.node)
    return is_floor or step in ("Pow", "Exp") or step.startswith("AdaptiveAvgPool")


def _feeds_patches(one: CandidateTensor, layout: Layout) -> bool:
    return not layout.is_tokens or bool(layout.as_nchw(one.gradient).any())


def _rank(one: CandidateTensor) -> tuple[int, bool, int]:
    return _PLACES.index(one.site.place), one.is_bundled, one.site.owner.count(".")

"""A small CLIP for grey pictures with two coloured marks. A prompt's truth is the mark that it names."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from benchmarks.planted_models import Sample

COLOURS = {"red": (1, -1, -1), "green": (-1, 1, -1), "blue": (-1, -1, 1), "yellow": (1, 1, -1)}
_SIDE, _MARK = 32, 7


@dataclass(frozen=True)
class Captioned:
    steps: int = 600

    @property
    def settings(self) -> dict[str, object]:
        """Each caption's tokens are a start, its colour and an end."""
        return {"prompts": [[0, 1 + colour, 5] for colour in range(len(COLOURS))], "labels": list(COLOURS)}

    def samples(self, count: int, seed: int) -> list[Sample]:
        return [sample for sample, _ in self._with_decoys(count, seed)]

    def _with_decoys(self, count: int, seed: int) -> list[tuple[Sample, int]]:
        """Each sample, and the colour of its other mark."""
        generator, found = torch.Generator().manual_seed(seed), []
        for _ in range(count):
            ground = nn.functional.interpolate(torch.randn(1, 1, 4, 4, generator=generator), _SIDE, mode="bilinear")
            without = 0.25 * ground[0] + 0.05 * torch.randn(3, _SIDE, _SIDE, generator=generator)
            named, other = torch.randperm(len(COLOURS), generator=generator)[:2].tolist()
            truth, decoy = _square(generator), _square(generator)
            while (truth & decoy).any():
                decoy = _square(generator)
            without = _painted(without, decoy, other)
            found.append((Sample(_painted(without, truth, named), named, truth, without), other))
        return found

    def untrained(self) -> nn.Module:
        from transformers import CLIPConfig, CLIPModel

        sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
        text = sizes | {"num_hidden_layers": 1, "vocab_size": 6, "bos_token_id": 0, "eos_token_id": 5}
        vision = sizes | {"image_size": _SIDE, "patch_size": 4}
        return CLIPModel(CLIPConfig(text_config=text, vision_config=vision, projection_dim=16))

    def train(self, model: nn.Module) -> None:
        """By CLIP's loss in both directions, on pictures with two marks, with one, and of a flat grey."""
        scenes, tokens = self._with_decoys(6 * self.steps, seed=0), torch.tensor(self.settings["prompts"])
        pictures, fits = [], torch.zeros(len(scenes), 3, len(COLOURS))
        for index, (sample, other) in enumerate(scenes):
            pictures += [sample.x, sample.without, sample.x[0].median().expand_as(sample.x)]
            fits[index, 0, sample.target] = fits[index, :2, other] = 1
        optimiser = torch.optim.Adam(model.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, self.steps, pct_start=0.15)
        for batch, fit in zip(torch.stack(pictures).split(18), fits.flatten(0, 1).split(18), strict=True):
            optimiser.zero_grad()
            logits = model(pixel_values=batch, input_ids=tokens).logits_per_image
            (-(fit * (logits.log_softmax(0) + logits.log_softmax(1))).sum() / fit.sum()).backward()
            optimiser.step()
            schedule.step()


def _square(generator: torch.Generator) -> Tensor:
    top, left = torch.randint(_SIDE - _MARK + 1, (2,), generator=generator).tolist()
    inside = torch.zeros(_SIDE, _SIDE, dtype=torch.bool)
    inside[top : top + _MARK, left : left + _MARK] = True
    return inside


def _painted(x: Tensor, where: Tensor, colour: int) -> Tensor:
    return x.where(~where, torch.tensor(list(COLOURS.values())[colour]).float()[:, None, None])

"""What is too large, or has a name that the system rejects, gets a message before memory is spent."""

import numpy as np
import pytest
import torch
from PIL import Image, TiffImagePlugin

from tests.support import Wired, has_note, pixels, run
from xai_widgets import InputError, MetricExplorer
from xai_widgets.cli.commands import main

HUGE = torch.zeros(()).expand(10**8, 224, 224)  # no copy of it can be made


@pytest.mark.parametrize(
    "use",
    [
        lambda: run(img=HUGE),
        lambda: run(img=HUGE[None]),
        lambda: run(baseline=HUGE),
        lambda: run(img=pixels(), preprocess=lambda _: HUGE),
        lambda: MetricExplorer(Wired(None), HUGE),
    ],
)
def test_too_many_values_are_refused_by_their_shape(use):
    with pytest.raises(InputError, match="over the limit"):
        use()


@pytest.mark.parametrize("fails_from", [0, 2, 3, 6])
def test_running_out_of_memory_with_one_image_says_what_to_make_smaller(fails_from):
    calls = iter(range(1000))

    def forward(net, x):
        if next(calls) >= fails_from:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return net(x)

    with pytest.raises(InputError, match="Make the input smaller"):
        run(Wired(forward), batch_size=1)


def test_a_tiffs_pages_are_not_counted(tmp_path, monkeypatch):
    page = Image.fromarray(pixels())
    page.save(tmp_path / "a.tif", save_all=True, append_images=[page] * 3)
    monkeypatch.setattr(TiffImagePlugin.TiffImageFile, "n_frames", property(lambda _: pytest.fail("counted")))
    assert has_note(run(img=tmp_path / "a.tif", methods="gradient"), "several frames")


MODEL = "tests.support:cnn"
LONG = "x" * 300


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (f"explain a.png --model {MODEL} --out ~results/o.png", "~/ for your home"),
        (f"explain a.png --model {MODEL} --out {LONG}.png", "rejects the path"),
        (f"explain a.png --model {MODEL} --out new/{LONG}.png", "rejects the path"),
        (f"explain ~results/a.png --model {MODEL} --out o.png", "~/ for your home"),
        (f"explain {LONG}.png --model {MODEL} --out o.png", "rejects the path"),
        (f"explain a.png --model {MODEL}@~results/best.pt --out o.png", "~/ for your home"),
        (f"explain a.png --model {MODEL}@ --out o.png", "ends in @"),
        (f"explain a.png --model {LONG}.py:build --out o.png", "too long"),
        (f"explain a.png --model {MODEL} --out o.png --baseline big.npy", "over the limit"),
        (f"explain a.png --model {MODEL} --out o.png --baseline big.pt", "over the limit"),
        (f"compare --images . --model {MODEL} --out ~results/study", "~/ for your home"),
        (f"compare --images {LONG} --model {MODEL} --out study", "x" * 20),
        (f"report {LONG} --out o.csv", "rejects the path"),
    ],
    ids=lambda text: text.replace(LONG, "LONG"),
)
def test_the_command_line_ends_with_a_message(arguments, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(pixels()).save("a.png")
    if "big" in arguments:
        np.lib.format.open_memmap("big.npy", "w+", np.float16, (1400, 224, 224))  # sparse: nothing is written
        torch.save(HUGE, "big.pt")
    assert main(arguments.split()) == 2
    assert words in capsys.readouterr().err

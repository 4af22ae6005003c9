"""A user's method, metric or model may draw random numbers or exit, beside a notebook that goes on."""

import pickle
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from captum import attr
from torch import nn
from torch.nn import functional as F

from tests.support import Wired, assert_same, has_note, own_gradient, run
from xai_widgets import Method, Metric
from xai_widgets.random_state import borrowed_random_state

ONES = torch.ones(40)
DRAWS = {
    "rand": lambda: torch.rand(40),
    "randn": lambda: torch.randn(40),
    "randint": lambda: torch.randint(9, (40,)) + torch.randint(3, 9, (40,)),
    "randperm": lambda: torch.randperm(40),
    "like": lambda: torch.rand_like(ONES) + torch.randn_like(ONES) + torch.randint_like(ONES, 2, 9),
    "normal": lambda: torch.normal(0, ONES) + torch.normal(0, 1, (40,)),
    "bernoulli": lambda: torch.bernoulli(ONES / 2) + torch.bernoulli(ONES, 0.3),
    "multinomial": lambda: torch.multinomial(ONES, 9),
    "poisson": lambda: torch.poisson(ONES),
    "beta": lambda: torch.distributions.Beta(ONES, ONES).sample(),
    "dropout": lambda: F.dropout(ONES) + torch.native_dropout(ONES, 0.5, True)[0],
    "initialiser": lambda: nn.Linear(4, 4).weight,
    "own seed": lambda: torch.manual_seed(7) and torch.rand(40),
    "own generator": lambda: torch.rand(40, generator=torch.Generator().manual_seed(7)),
}


@pytest.mark.parametrize("case", DRAWS)
def test_another_thread_gets_the_main_threads_draws_and_leaves_torchs_generator_untouched(case):
    state, manual_seed = torch.get_rng_state(), torch.manual_seed

    def borrow():
        with borrowed_random_state(3):
            return DRAWS[case](), torch.get_rng_state()

    with ThreadPoolExecutor(1) as pool:
        got, meanwhile = pool.submit(borrow).result()
    assert torch.equal(meanwhile, state)
    assert torch.manual_seed is manual_seed
    assert torch.equal(got, borrow()[0])


def test_an_explorers_random_method_metric_and_model_score_as_in_evaluate(make):
    state, seen = torch.get_rng_state(), []

    def noisy(model, inputs, targets):
        maps = own_gradient(model, inputs + torch.randn_like(inputs), targets)
        seen.append(torch.equal(torch.get_rng_state(), state))
        return maps

    model = Wired(lambda net, x: net(x) if torch.rand(()) < 2 else None)  # as layer drop does in eval mode
    state = torch.get_rng_state()
    settings = {"methods": Method(noisy), "metrics": ["sensitivity", Metric(lambda: torch.rand(()), name="luck")]}
    got = make(model, **settings).wait()
    assert all(seen)
    assert torch.equal(torch.get_rng_state(), state)
    assert_same(got, wanted := run(model, **settings))
    assert got.scores["noisy"].luck == wanted.scores["noisy"].luck


def test_an_explorer_never_rewinds_numpy_or_random(make):
    drawn = []

    def noisy(model, inputs, targets):
        drawn.append((np.random.rand(), random.random()))
        return inputs + sum(drawn[-1])

    before = pickle.dumps(np.random.get_state()), random.getstate()
    result = make(methods=Method(noisy, kind="relevance")).wait()
    drawn.append((np.random.rand(), random.random()))
    np.random.set_state(pickle.loads(before[0]))
    random.setstate(before[1])
    assert drawn == [(np.random.rand(), random.random()) for _ in drawn]
    assert result.scores["noisy"].sensitivity is None
    assert has_note(result, "not by an explorer")


def test_a_cell_that_draws_meanwhile_does_not_make_a_method_random(make):
    entered, drawn = threading.Event(), threading.Event()

    def slow(model, inputs, targets):
        entered.set()
        drawn.wait(60)
        return inputs

    explorer = make(methods=Method(slow, kind="relevance"))
    entered.wait(60)
    np.random.rand(), torch.rand(())
    drawn.set()
    assert not has_note(explorer.wait(), "is random")


def test_captums_unseeded_draws_do_not_count_as_sensitivity(make):
    method = Method.from_captum(attr.GradientShap)
    assert make(methods=method).wait().scores["gradient_shap"].sensitivity is None
    assert run(methods=method).scores["gradient_shap"].sensitivity > 0


@pytest.mark.parametrize("on_screen", [False, True])
def test_an_exit_is_a_cells_reason_and_the_rest_goes_on(make, on_screen):
    settings = {
        "methods": ["gradient", Method(lambda model, inputs, targets: sys.exit("no GPU"), name="quits")],
        "metrics": ["sparseness", Metric(lambda: sys.exit(2), name="mine")],
    }
    result = make(**settings).wait() if on_screen else run(**settings)
    assert result.scores["quits"].unavailable == "it called sys.exit('no GPU')"
    assert result.scores["gradient"].sparseness > 0
    assert "it called sys.exit(2)" in result.to_frame().to_csv()

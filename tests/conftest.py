import os

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.study_support import album
from xai_widgets import MetricExplorer, examples

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

if os.environ.get("PYTEST_XDIST_WORKER"):  # the cores are shared out between processes, also those that tests start
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="cpu, cuda or mps: where the models run")


def pytest_configure(config):
    device = os.environ["XAI_TEST_DEVICE"] = config.getoption("--device")
    if device == "cpu":  # also for calls that name no device, and for the processes that tests start
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device")


@pytest.fixture(scope="session")
def lazy():
    import torch._lazy.ts_backend

    torch._lazy.ts_backend.init()
    return "lazy"


@pytest.fixture
def default_flags():
    """Puts torch's precision flags back after the test."""
    yield
    backends = torch.backends
    torch.set_float32_matmul_precision("highest")
    for owner in (backends, backends.cuda.matmul, backends.mkldnn.conv, backends.mkldnn.matmul):
        owner.fp32_precision = "none"


def skip_unless_ci(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI must not skip this: {reason}")
    pytest.skip(reason)


@pytest.fixture(scope="session")
def resnet18():
    try:
        return examples.resnet18()
    except ConnectionError as error:
        skip_unless_ci(str(error))


@pytest.fixture
def make():
    """Makes small explorers, and closes them."""
    from tests.support import cnn, image, scaling  # only now, as it reads --device

    made = []

    def build(model=None, img=None, **settings):
        settings = {"n_samples": 4, "ig_steps": 6} | scaling(model, img) | settings
        made.append(MetricExplorer(cnn() if model is None else model, image() if img is None else img, **settings))
        return made[-1]

    yield build
    for explorer in made:
        explorer.close()


@pytest.fixture
def photos(tmp_path):
    return album(tmp_path / "photos")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"

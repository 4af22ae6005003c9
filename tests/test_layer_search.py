"""Grad-CAM must lie on the image as the model's features do, however they are stored."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.support import Wired, cnn, gap, has_note, image, run, seeded, spied
from xai_widgets import Evaluator, InputError

X = image(shape=(3, 32, 32))
QUICK = {"methods": "grad_cam", "target": 0, "n_samples": 1, "metrics": "sparseness"}


def net(seed=0):
    """Its first class has positive weights, so that no map is blank."""
    model = cnn(seed)
    model.head.weight.data[0].abs_()
    return model


def cam(model, x, turn=lambda features: features):
    """Before global pooling, Grad-CAM is the head's weights times the features: here before its ReLU."""
    features = turn(model.features(x[None])).detach()
    return (features * model.head.weight[0, :, None, None].detach()).sum(1, keepdim=True) / features[0, 0].numel()


def fine(coarse, size=(32, 32)):
    return F.interpolate(coarse.relu(), size, mode="bilinear")[0]


def check(model, wanted, x=X, **settings):
    result = run(model, x, **QUICK, **settings)
    assert wanted.any()
    assert gap(result.attributions["grad_cam"], wanted) < 1e-4
    return result


def stored(store, pool):
    """A model whose last module returns the features as `store` arranges them."""
    parts = nn.ModuleDict({"net": net(), "store": Wired(lambda _, h: store(h).contiguous() * 1, nn.Identity())})
    return Wired(lambda m, x: m.net.head(pool(m.store(m.net.features(x)))), parts)


def with_extras(tokens, before, after):
    mean = tokens.mean(1, keepdim=True)
    return torch.cat([mean.expand(-1, before, -1), tokens, mean.expand(-1, after, -1)], 1)


def in_windows(h):
    return h.unflatten(2, (4, 4)).unflatten(4, (4, 4)).permute(0, 2, 4, 3, 5, 1).flatten(1, 4)


STORES = {
    "mirrored": (lambda h: h.flip(3), lambda h: h.mean((2, 3))),
    "upside down": (lambda h: h.flip(2), lambda h: h.mean((2, 3))),
    "transposed": (lambda h: h.mT, lambda h: h.mean((2, 3))),
    "rotated": (lambda h: h.rot90(1, (2, 3)), lambda h: h.mean((2, 3))),
    "channels last": (lambda h: h.permute(0, 2, 3, 1), lambda h: h.mean((1, 2))),
    "channels and width swapped": (lambda h: h.transpose(1, 3), lambda h: h.mean((1, 2))),
    "flattened": (lambda h: h.flatten(2), lambda h: h.mean(2)),
    "tokens by column": (lambda h: h.mT.flatten(2).mT, lambda h: h.mean(1)),
    "tokens first": (lambda h: h.flatten(2).permute(2, 0, 1), lambda h: h.mean(0)),
    "thirty registers": (lambda h: with_extras(h.flatten(2).mT, 30, 0), lambda h: h[:, 30:].mean(1)),
    "class token last": (lambda h: with_extras(h.flatten(2).mT, 0, 1), lambda h: h[:, :-1].mean(1)),
    "tokens by window": (in_windows, lambda h: h.mean(1)),
    "columns": (lambda h: h.mean(2).mT, lambda h: h.mean(1)),
    "one row": (lambda h: h.mean(2, keepdim=True), lambda h: h.mean((2, 3))),
    "pooled": (lambda h: h.mean((2, 3))[..., None], lambda h: h[..., 0]),
}


@pytest.mark.parametrize("case", STORES)
@pytest.mark.parametrize("batch_size", [None, 1])
def test_the_way_that_features_are_stored_makes_no_difference(case, batch_size):
    check(stored(*STORES[case]), fine(cam(net(), X)), batch_size=batch_size)


@pytest.mark.parametrize("shape", [(16, 32), (32, 16), (32, 48)])
def test_a_transposed_input_that_is_not_square(shape):
    x = image(shape=(3, *shape))
    result = check(Wired(lambda m, x: m(x.mT), net()), fine(cam(net(), x.mT).mT, shape), x)
    assert has_note(result, "was turned")


def test_the_layout_is_found_though_memory_runs_out():
    def forward(model, x):
        if len(x) > 2:
            raise RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")
        return model(x.mT)

    assert has_note(check(Wired(forward, net()), fine(cam(net(), X.mT).mT)), "was turned")


def test_a_stride_that_differs_between_the_axes():
    model = net()
    model.features[3].stride = (4, 2)  # 8 channels of 8×16 cells, which reads as channels last too
    check(model, fine(cam(model, X)))


def test_a_named_layer_that_is_no_grid_is_refused():
    with pytest.raises(InputError, match=r"reordered.*such as net\.net\.features"):
        run(stored(*STORES["tokens by window"]), X, layer="net.store", **QUICK)


def test_flip_averaging_adds_the_map_of_each_view():
    model, wanted = Wired(lambda m, x: (m(x) + m(x.flip(3))) / 2, net()), cam(net(), X) + cam(net(), X.flip(2)).flip(3)
    assert has_note(check(model, fine(wanted / 2)), "2 separate branches")
    check(model, fine(wanted / 2), layer="net.features")


@pytest.mark.parametrize("order", [1, -1])
def test_an_ensembles_map_is_the_weighted_sum_of_its_members(order):
    members = nn.ModuleList([net(0), net(1)])
    model = Wired(lambda m, x: sum(share * one(x) for share, one in [(0.9, m[0]), (-0.1, m[1])][::order]), members)
    wanted = fine(0.9 * cam(net(0), X) - 0.1 * cam(net(1), X))
    result = check(model, wanted)
    assert result.settings.layer == "net.0.features + net.1.features"
    check(model, wanted, layer=result.settings.layer)


def test_members_with_different_grids_count_by_area():
    members = nn.ModuleList([net(0), net(1)])
    members[1].features[3].stride = (4, 4)
    wanted = fine(cam(members[0], X)) + fine(cam(members[1], X)) / 4
    check(Wired(lambda m, x: m[0](x) + m[1](x), members), wanted)


@pytest.mark.parametrize(("top", "left", "side"), [(8, 8, 16), (0, 10, 20)])
def test_a_crop_inside_the_model_is_not_stretched(top, left, side):
    rows, columns = slice(top, top + side), slice(left, left + side)
    wanted = torch.zeros(1, 32, 32)
    wanted[:, rows, columns] = fine(cam(net(), X[:, rows, columns]), (side, side))
    assert has_note(check(Wired(lambda m, x: m(x[..., rows, columns]), net()), wanted), "crops its input")


def test_attention_poolings_weights_are_not_the_layer():
    def forward(m, x):
        h = m.net.features(x)
        return m.net.head((h.flatten(2) * m.attend(h).flatten(2).softmax(2)).sum(2))

    attend = seeded(lambda: nn.Sequential(nn.Conv2d(8, 32, 1), nn.Tanh(), nn.Conv2d(32, 1, 1)))
    result = run(Wired(forward, nn.ModuleDict({"net": net(), "attend": attend})), X, **QUICK)
    assert result.settings.layer == "net.net.features"


def test_an_earlier_map_that_also_reaches_the_head_is_named():
    def forward(m, x):
        early = m.features[:3](x)
        return m.head(m.features[3:](early).mean((2, 3)) + early.mean((2, 3)))

    assert has_note(check(Wired(forward, net()), fine(cam(net(), X))), "not the only branch")


def test_a_second_tower_is_not_the_layer():
    reference = image(5, (1, 3, 32, 32))
    check(Wired(lambda m, x: m[0](x) + m[1](reference), nn.ModuleList([net(), net(1)])), fine(cam(net(), X)))


def test_a_named_layer_that_runs_twice_in_a_row_says_so():
    model = net()
    model.features[4] = model.features[2]
    assert has_note(check(model, fine(cam(net(), X)), layer="features.2"), "runs 2 times")


class Mixer(nn.Module):
    """Each position becomes a mix of all, with no skip."""

    def __init__(self, tokens, kept):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(kept, tokens) / tokens)

    def forward(self, h):
        return self.weight @ h


@pytest.mark.parametrize(("kept", "words"), [(256, "followed from"), (64, "could not be verified")])
def test_a_layer_that_mixes_all_positions_is_kept_with_a_note(kept, words):
    parts = nn.ModuleDict({"net": net(), "mix": seeded(lambda: Mixer(256, kept))})
    result = run(Wired(lambda m, x: m.net.head(m.mix(m.net.features(x).flatten(2).mT).mean(1)), parts), X, **QUICK)
    assert result.settings.layer == "net.mix"
    assert has_note(result, words)


def test_a_layer_whose_patches_reach_nothing_names_the_cause():
    def forward(m, x):
        tokens = with_extras(m.net.features(x).flatten(2).mT, 1, 0)
        return m.net.head(m.after(m.block(m.before(tokens)))[:, 0])

    block = seeded(lambda: nn.TransformerEncoderLayer(8, 2, 8, batch_first=True, norm_first=True))
    parts = nn.ModuleDict({"net": net(), "before": nn.LayerNorm(8), "block": block, "after": nn.LayerNorm(8)})
    result = run(Wired(forward, parts), X, layer="net.after", **QUICK)
    assert any("class token" in note and "net.block.norm1" in note for note in result.record.cautions)
    with pytest.raises(InputError, match="no spatial feature map"):
        run(Wired(forward, parts), X, layer="net.net.head", **QUICK)


def test_a_plain_model_is_probed_once_in_one_batch_and_gets_no_further_note():
    model, sizes = spied(net())
    evaluator = Evaluator(model, **QUICK, progress=False)
    results = [evaluator.evaluate(image(seed, (3, 32, 32))) for seed in range(2)]
    assert sizes.count(4) == 1
    assert [note for note in results[1].notes if "Grad-CAM" in note and "uses" not in note] == []


@pytest.mark.parametrize(
    ("before", "size"),
    [(F.instance_norm, 32), (lambda x: F.interpolate(x, (64, 64), mode="bilinear"), 64)],
    ids=["standardised", "enlarged"],
)
def test_a_crop_is_found_after_a_step_that_ties_pixels_together(before, size):
    middle = slice(size // 4, 3 * size // 4)
    wanted = F.pad(fine(cam(net(), before(X[None])[0, :, middle, middle]), (16, 16)), (8, 8, 8, 8))
    check(Wired(lambda m, x: m(before(x)[..., middle, middle]), net()), wanted)


@pytest.mark.parametrize("turn", [lambda x: x, lambda x: x.mT], ids=["upright", "transposed"])
@pytest.mark.parametrize(("above", "below"), [(0, 16), (8, 8), (48, 48)])
def test_padding_inside_the_model_is_cut_off(above, below, turn):
    def padded(x):
        return turn(F.pad(x, (0, 0, above, below)))

    wanted = fine(cam(net(), padded(X), turn), (above + 32 + below, 32))[:, above : above + 32]
    assert has_note(check(Wired(lambda m, x: m(padded(x)), net()), wanted), "pads its input")


def test_padding_that_the_first_kernel_uses_up_moves_nothing():
    model = net()
    model.features[0] = seeded(lambda: nn.Sequential(nn.ZeroPad2d(3), nn.Conv2d(3, model.features[0].out_channels, 7)))
    assert not has_note(check(model, fine(cam(model, X))), "its input")


def test_views_of_an_image_in_one_batch_are_named_as_the_cause():
    model = Wired(lambda m, x: m(torch.cat([x, x.flip(3)])).view(2, len(x), -1).mean(0), net())
    assert "into a batch of 2" in run(model, X, **QUICK).scores["grad_cam"].unavailable
    with pytest.raises(InputError, match="into a batch of 2"):
        run(model, X, layer="net.features", **QUICK)


@pytest.mark.parametrize(
    "padded",
    [
        lambda x: F.pad(x, (0, 0, 0, 16), mode="reflect"),
        lambda x: F.pad(x, (0, 0, 0, 16), mode="replicate"),
        lambda x: torch.cat([x, torch.zeros_like(x[..., :16, :])], -2),
    ],
    ids=["reflected", "repeated", "joined on"],
)
def test_padding_of_other_kinds_is_cut_off(padded):
    check(Wired(lambda m, x: m(padded(x)), net()), fine(cam(net(), padded(X)), (48, 32))[:, :32])


def test_a_centred_crop_of_a_feature_map_is_not_stretched():
    parts = nn.ModuleDict({"net": net(), "after": nn.ReLU()})
    model = Wired(lambda m, x: m.net.head(m.after(m.net.features(x)[..., -12:-4, 2:-2]).mean((2, 3))), parts)
    wanted = fine(cam(net(), X, lambda h: h[..., 4:-4, 2:-2].relu()), (16, 24))
    assert has_note(check(model, F.pad(wanted, (4, 4, 8, 8))), "crops its input")


def test_a_crop_that_undoes_padding_moves_nothing():
    parts = nn.ModuleDict({"net": net(), "pad": nn.ZeroPad2d(4), "after": nn.ReLU()})
    model = Wired(lambda m, x: m.net.head(m.after(m.pad(m.net.features(x))[..., 4:-4, 4:-4]).mean((2, 3))), parts)
    check(model, fine(cam(net(), X, torch.relu)))


def zoomed(x, shift=0):
    zoom = (torch.eye(2, 3).to(x) / 2).expand(len(x), 2, 3) + shift
    return F.grid_sample(x, F.affine_grid(zoom, x.shape, align_corners=False), align_corners=False)


def region(h):
    boxes = [h.new_tensor([[2, 2, 10, 10]])] * len(h)
    return pytest.importorskip("torchvision.ops").roi_align(h, boxes, 4)


def cam_before(head):
    """Grad-CAM by the paper's formula, on the features that `head` gets."""
    features = net().features(X[None])
    (slopes,) = torch.autograd.grad(head(features)[0, 0], features)
    return fine((slopes.mean((2, 3), keepdim=True) * features).sum(1, keepdim=True).detach())


@pytest.mark.parametrize("warp", [zoomed, region])
def test_a_map_after_a_warp_makes_way_for_the_one_before(warp):
    model = stored(warp, lambda h: h.mean((2, 3)))
    assert has_note(check(model, cam_before(lambda h: net()[1:](warp(h)))), "passes over net.store")
    with pytest.raises(InputError, match="after a warp"):
        run(model, X, layer="net.store", **QUICK)


@pytest.mark.parametrize("steered", [False, True])
def test_a_model_that_warps_its_input_has_no_map(steered):
    def forward(m, x):
        return m[0](zoomed(x, m[1](x).view(-1, 2, 3) if steered else 0))

    result = run(Wired(forward, nn.ModuleList([net(), cnn(1, classes=6)])), X, **QUICK)
    assert "after a warp" in result.scores["grad_cam"].unavailable


def test_a_warp_beside_a_skip_keeps_the_layer():
    result = run(stored(lambda h: h + zoomed(h) / 10, lambda h: h.mean((2, 3))), X, **QUICK)
    assert result.settings.layer == "net.store"
    assert has_note(result, "Part of what reaches")


@pytest.mark.parametrize(
    "pool",
    [lambda h: F.avg_pool2d(h.clamp(min=1e-6).pow(3), 16).pow(1 / 3).flatten(1), lambda h: h.exp().mean((2, 3)).log()],
    ids=["generalised mean", "soft maximum"],
)
def test_the_steps_of_a_pooling_are_not_the_layer(pool):
    check(Wired(lambda m, x: m.head(pool(m.features(x))), net()), cam_before(lambda h: net().head(pool(h))))


@pytest.mark.parametrize("axes", [(2,), (2, 3)])
def test_a_roll_by_half_is_not_taken_for_a_flip(axes):
    model = Wired(lambda net, x: net[1:](net.features[3:](net.features[:3](x).roll([16] * len(axes), axes))))
    result = run(model, image(shape=(3, 32, 32)), methods="grad_cam", metrics="sparseness")
    assert result.settings.layer == "net.features.2"

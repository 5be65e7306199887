"""How a config's layers combine, and that no key is ignored."""

from pathlib import Path

import pytest

from soundfence.acoustics import InputError
from soundfence.experiments.config import CONFIGS, load_config, shipped_configs
from soundfence.support.files import write_yaml

NEEDS = {"fence/own": ["data.layout=array.yaml"], "localize/recordings": ["data.manifest=a.csv"]}


@pytest.fixture(autouse=True)
def layout(scratch):
    Path("array.yaml").write_text("mics: [[0, 0], [0.06, 0], [0, 0.06]]\nzones: {desk: [20, 110]}")


def from_text(text, *overrides):
    Path("mine.yaml").write_text(text)
    return load_config("mine.yaml", overrides)


def node_counts(config):
    variants = config.data.shares_and_variants()[1]
    return {name: one.nodes for name, one in zip(config.data.variants, variants, strict=True)}


@pytest.mark.parametrize("name", shipped_configs())
def test_a_copy_of_a_shipped_config_and_its_stored_form_load_to_the_same(name):
    config = load_config(name, NEEDS.get(name, []))
    assert from_text((CONFIGS / f"{name}.yaml").read_text(), *NEEDS.get(name, [])) == config
    write_yaml(Path("run/config.yaml"), config.to_dict())
    assert load_config("run/config.yaml") == config


def test_a_stored_config_keeps_the_keys_that_were_switched_off():
    config = load_config("localize/default", ["data.manifest=a.csv"])
    write_yaml(Path("run/config.yaml"), config.to_dict())
    assert from_text("extends: run/config.yaml") == config


def test_a_files_key_holds_in_the_variants_that_it_inherits():
    config = from_text("extends: localize/default\ndata: {nodes: 4}")
    assert set(node_counts(config).values()) == {4}
    assert config == load_config("localize/default", ["data.nodes=4"])


def test_a_files_own_variants_replace_the_others_and_win_over_its_keys():
    config = from_text(
        "extends: localize/default\ndata: {nodes: 4, variants: {a: {nodes: 6}, b: {}}}"
    )
    assert node_counts(config) == {"a": 6, "b": 4}


def test_the_later_of_two_overrides_wins():
    overrides = ["data.nodes=4", "data.variants.real.nodes=6"]
    counts = node_counts(load_config("localize/default", overrides))
    assert counts.pop("real") == 6 and set(counts.values()) == {4}
    assert set(node_counts(load_config("localize/default", overrides[::-1])).values()) == {4}


@pytest.mark.parametrize(
    ("change", "widths"),
    [
        ("data.zones={front: [0, 90]}", [("front", 90)]),
        ("data.zones.left=[0, 90]", [("left", 90), ("right", 60)]),
        ("data.zones.back.azimuth=[90, 120]", [("left", 60), ("right", 60), ("back", 30)]),
    ],
)
def test_zones_are_replaced_whole_or_changed_in_place(change, widths):
    zones = load_config("fence/poster", [change]).data.fixed_zones
    assert [(zone.name, zone.width) for zone in zones] == widths


def test_another_network_drops_the_files_options_but_not_the_command_lines():
    assert from_text("extends: localize/e2esl-cpu\nmodel: {name: srp-phat}").model["frame"] == 1024
    overrides = ["model.frame=512", "model.name=srp-phat"]
    assert load_config("localize/e2esl-cpu", overrides).model["frame"] == 512


def test_an_empty_section_changes_nothing():
    assert from_text("extends: localize/paper\ndata:\noptim:") == load_config("localize/paper")


def test_a_variants_paths_start_at_the_file_that_names_them():
    Path("lab").mkdir()
    Path("array.yaml").rename("lab/array.yaml")
    Path("lab/run.yaml").write_text(
        "task: fence\ndata: {variants: {a: {noise: hum, layout: array.yaml}, b: {}}}"
    )
    variants = load_config("lab/run.yaml", ["data.variants.b.noise=2024"]).data.variants
    paths = [variants["a"]["noise"], variants["a"]["layout"], variants["b"]["noise"]]
    assert paths == [str(Path.cwd() / name) for name in ("lab/hum", "lab/array.yaml", "2024")]


@pytest.mark.parametrize(
    ("base", "lines", "overrides", "key"),
    [
        ("localize/paper", "data: {room_side: 8}", "data.nodes=4", "data.room_side in"),
        ("localize/sparse", "data: {in_cells: true, wall_margin: 0.1}", "", "data.wall_margin in"),
        ("localize/sparse", "data: {manifest: a.csv, t60: 0.3}", "", "data.t60 in"),
        ("localize/recordings", "data: {t60: 0.3}", "data.manifest=a.csv", "data.t60 in"),
        ("localize/paper", "", "data.t60=0.3 data.manifest=a.csv", "data.t60"),
        ("localize/paper", "", "data.manifest=a.csv data.test_scenes=3", "data.test_scenes"),
        ("localize/paper", "", "data.manifest=a.csv simulator.high_pass=false", "simulator"),
        ("localize/paper", "model: {name: e2esl, cells: 8}", "", "model.cells in"),
        ("localize/paper", "data: {t60: 0.3, variants: {a: {t60: 0.5}}}", "", "data.t60 in"),
        ("localize/paper", "data: {variants: {a: {mounted: 1}}}", "", "data.variants.a.mounted in"),
        ("fence/own", "data: {radius: 0.1}", "data.layout=array.yaml", "data.radius in"),
    ],
)
def test_a_key_that_would_be_ignored_is_refused(base, lines, overrides, key):
    with pytest.raises(InputError, match=f"^{key} .*would have no effect"):
        from_text(f"extends: {base}\n{lines}", *overrides.split())


@pytest.mark.parametrize(
    ("base", "lines", "override"),
    [
        ("localize/sparse", "data: {t60: 0.3}", "data.manifest=a.csv"),
        ("localize/sparse", "data: {point_snr_db: 3}", "data.point_noise=1"),
        ("localize/default", "", "data.in_cells=true"),
        ("localize/default", "", "data.clustered=0.5"),
        ("localize/default", "", "data.variants.real-small.in_cells=true"),
        ("fence/default", "", "data.layout=array.yaml data.nodes=3"),
    ],
)
def test_a_later_layer_may_switch_a_files_key_on_or_off(base, lines, override):
    config = from_text(f"extends: {base}\n{lines}", *override.split())
    assert config != load_config(base)


@pytest.mark.parametrize(
    ("lines", "override", "cause"),
    [
        ("data: {t60: {low: 1}}", "seed=1", "mine.yaml has a value of the wrong kind"),
        ("seed: !!set {a}", "seed=1", "mine.yaml has a value of the wrong kind"),
        ("", "data.t60.low=1", "t60.* has a value of the wrong kind"),
        ("", "data..t60=1", "not of the form"),
        ("optim: [1]", "seed=1", "'optim' must hold keys"),
        ("dta: {nodes: 4}", "seed=1", "did you mean 'data'"),
        ("", "model=e2esl", "model.name=NAME"),
        ("", "model.name=[a]", "Unknown model.name"),
    ],
)
def test_a_value_of_the_wrong_kind_is_a_short_error(lines, override, cause):
    with pytest.raises(InputError, match=cause):
        from_text(f"extends: localize/paper\n{lines}", override)


def test_another_networks_settings_are_named_when_they_win_over_the_recipe(caplog):
    text = "extends: localize/paper\nmodel: {name: e2esl, width: 16}\noptim: {name: adam, lr: 0.1}"
    from_text(text).module()
    from_text(text, "model.name=pair-map", "optim.name=adam", "optim.lr=0.2").module()
    assert not caplog.text
    from_text(text, "model.name=pair-map").module()
    assert "optim.name=adam (its own is muon), optim.lr=0.1 (its own is 0.004)" in caplog.text

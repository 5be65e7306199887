import csv
import json
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from soundfence.experiments.sweeps.spec import Spec
from soundfence.experiments.sweeps.trials import rank_trials, record
from soundfence.experiments.training.runs import Run

QUICK = [
    "data.seconds=1",
    "data.t60=0.3",
    "data.test_scenes=5",
    "data.valid_scenes=1",
    "wandb.mode=disabled",
]
HOSTILE = "=<img src=x onerror=alert(1)>'\"&"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium")
def test_the_dashboard_draws_with_no_network_and_keeps_names_as_text(cli):
    tiny = [
        "model.name=e2esl",
        "model.width=16",
        "data.nodes=4",
        "data.batch_size=1",
        "trainer.max_steps=2",
    ]
    commands = [
        [
            "ablate",
            "localize/paper",
            "--model",
            "srp-phat,loudest-node",
            "--nodes",
            "4,8",
            "--out",
            "all/nodes",
        ],
        ["train", "localize/paper", *tiny, "wandb.group=</script><b>x", "--out", f"all/{HOSTILE}"],
        ["evaluate", "superdirective", "fence/poster", "--out", "all/fence"],
    ]
    for command in commands:
        assert not cli(*command, *QUICK).error
    spec = Spec.read("localize")
    sweep = Run.create(Path("all/sweep"), "sweep", "", spec.content)
    shutil.copytree(Path("all", HOSTILE), "all/sweep/trials/000")
    record(
        Path("all/sweep/trials/000"),
        {key: one.at(0.5) for key, one in spec.parameters.items()},
        "finished",
    )
    rank_trials(sweep, spec)
    assert not cli("report", "all", "--out", "page.html").error

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page, trouble = browser.new_page(offline=True), []
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: trouble.append(dialog))
        page.on(
            "request",
            lambda r: r.url.startswith(("file:", "data:", "blob:")) or trouble.append(r.url),
        )
        page.goto(Path("page.html").resolve().as_uri())
        page.wait_for_function(
            "[...document.querySelectorAll('.chart')]"
            ".every(c => c.querySelector('.cartesianlayer .trace, .hm'))"
        )
        assert page.locator(".chart").count() > 20 and not page.locator("img").count()
        legends = page.locator(".legendtext").all_text_contents()
        assert {"E2ESL, published", "srp-phat", HOSTILE} <= set(legends)
        assert "</script><b>x" in page.locator("td").all_text_contents()
        page.wait_for_function("document.querySelector('audio').duration === 1")
        downloads = []
        for link in page.get_by_text("Download as CSV").all():
            with page.expect_download() as download:
                link.click()
            downloads.append(
                list(csv.DictReader(Path(download.value.path()).read_text().splitlines()))
            )
        browser.close()
    assert not trouble
    stored = json.loads(Path("all/nodes/metrics.json").read_text())["rows"]
    assert [float(row["mae_m"]) for row in downloads[0]] == [row["mae_m"] for row in stored]
    assert downloads[2][0]["run"] == "'" + HOSTILE


def test_a_run_from_a_newer_version_is_refused(cli):
    Run.create(Path("run"), "train", "", {})
    about = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(about | {"format_version": 2}))
    assert "newer soundfence" in cli("report", "run", "--out", "page.html").error

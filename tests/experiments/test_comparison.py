import os

import pandas as pd
import pytest

import recns
from recns.experiments import comparison
from recns.experiments.grid import ABLATIONS
from recns.nn.training.loop import Runtime

SHORT_RUN = {"epochs": 4, "steps": 4}


class LowestIndexSampler(recns.Sampler):
    label = "<i>$x_1|&"

    def forward(self, batch):
        return recns.Negatives(batch.unclicked(8).min(dim=1, keepdim=True).values)


@pytest.fixture(scope="module")
def result(shop):
    samplers = [LowestIndexSampler(), "recns", "dns"]
    return recns.compare(shop[0], test=shop[1], samplers=samplers, seeds=2, **SHORT_RUN)


@pytest.fixture
def _untuned_als(monkeypatch):
    monkeypatch.setattr(comparison, "tune_als", lambda interactions, score: (32.0, 8.0))


def test_each_seed_of_a_cell_equals_a_fit_with_its_own_search(result, shop):
    frame = result.to_frame().set_index("sampler")
    baselines = ["ALS", "most popular", "click rate"]
    assert list(frame.index) == ["recns", LowestIndexSampler.label, "dns", *baselines]
    options = {"sampler": "dns", "second_stage": False, **SHORT_RUN}
    models = [recns.fit(shop[0], seed=seed, **options) for seed in (0, 1)]
    expected = [model.evaluate(shop[1], exclude="clicked")["recall@20"] for model in models]
    assert models[0].settings.l2 != models[1].settings.l2
    assert result.rows[2].scores.mean(axis=1) == pytest.approx(expected)
    assert frame.loc["ALS", "recall@20"] > 2 * frame.loc["most popular", "recall@20"]
    assert frame.loc["dns", "hardness"] > 0.85 > frame.loc["recns", "hardness"]


def test_report_renders_offline_in_a_browser(result, page, tmp_path, assert_readable):
    result.save(tmp_path / "report.html")
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    expected_verdict = f"{result.headline} {result.describe_margin()}"
    assert page.inner_text(".verdict").split() == expected_verdict.split()
    expected_labels = [row.label for row in result.ranked_rows]
    assert page.locator("#results td.name").all_inner_texts() == expected_labels
    assert page.locator("i").count() == 0
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
    assert all(url.startswith(("file:", "data:")) for url in urls)
    assert_readable()


@pytest.mark.usefixtures("_untuned_als")
def test_finished_runs_are_reused_after_an_interruption(cli, files, tmp_path, monkeypatch):
    train, titles = Runtime.train, []

    def train_until_interrupted(runtime, title, *arguments):
        titles.append(title)
        if titles.count("Seed 0") == 2 and "interrupted" not in titles:
            titles[:] = ["interrupted"]
            raise KeyboardInterrupt
        return train(runtime, title, *arguments)

    monkeypatch.setattr(Runtime, "train", train_until_interrupted)
    output_path = tmp_path / "result.csv"
    flags = "--samplers", "recns,dns", "--seeds", 1, "--epochs", 2, "--out", output_path
    assert "repeat the command" in cli("compare", files.train, *flags, status=130).err
    rows = cli("compare", files.train, *flags, "--json").json["rows"]
    assert len(rows) == len(pd.read_csv(output_path)) == 5
    assert titles == ["interrupted", "Seed 0"]


@pytest.mark.usefixtures("_untuned_als")
def test_report_shows_the_whole_file_name(files, tmp_path):
    log_path = tmp_path / os.fsdecode("Ventes: 2026 été ".encode() + b"caf\xe9.csv")
    log_path.write_bytes(files.train.read_bytes())
    result = recns.compare(log_path, samplers="recns", seeds=1, search=[], epochs=1, steps=1)
    result.save(tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert rf'<b id="data">{tmp_path}/Ventes: 2026 été caf\xe9.csv</b>' in html


@pytest.mark.usefixtures("_untuned_als")
def test_uniform_also_runs_for_the_duration_of_recns(shop, monkeypatch):
    train = Runtime.train

    def train_with_fixed_durations(runtime, title, interactions, settings, *arguments):
        run = train(runtime, title, interactions, settings, *arguments)
        run.history[-1] = run.history[-1].model_copy(update={"score": 1})
        for epoch in run.history:
            epoch.seconds.update(sampling=0, training=3 if settings.sampler.name == "recns" else 1)
        return run

    monkeypatch.setattr(Runtime, "train", train_with_fixed_durations)
    options = {"patience": 99, "learning_rate": 0.02, "l2": 0.01, **SHORT_RUN}
    frame = recns.compare(shop[0], samplers="uniform,recns", seeds=1, **options).to_frame()
    expected = [["recns", 12], ["uniform", 4], ["uniform, same time", 12]]
    assert frame[["sampler", "seconds"]].values.tolist()[:3] == expected


@pytest.mark.usefixtures("_untuned_als")
@pytest.mark.slow
def test_ablation_varies_one_component_at_a_time(shop):
    result = recns.compare(shop[0], ablation=True, seeds=1, l2=0.01, **SHORT_RUN)
    frame = result.to_frame().set_index("sampler")
    assert set(ABLATIONS) < set(frame.index)
    assert frame.loc["recns", "intermediate"] > 0.99
    assert frame.loc["distant region", "distant"] > frame.loc["whole catalogue", "distant"]
    assert frame["recall@20"].nunique() > len(ABLATIONS) - 3

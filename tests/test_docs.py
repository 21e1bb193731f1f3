import re
from pathlib import Path
from typing import get_args

import pytest

from recns.config import encoders, losses, samplers
from recns.config.settings import Settings

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
EXAMPLES = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S) for page in PAGES
}


@pytest.mark.parametrize("page", [name for name, blocks in EXAMPLES.items() if blocks])
def test_examples_run_and_give_a_model_that_recommends(page, tmp_path, monkeypatch, files):
    monkeypatch.chdir(tmp_path)
    for name in ("clicks.csv", "train.csv"):
        (tmp_path / name).write_bytes(files.train.read_bytes())
    namespace = {}
    exec("\n".join(EXAMPLES[page]), namespace)
    if "model" in namespace:
        assert set(namespace["model"].recommend("shopper-1")["source"]) == {"model"}
    else:
        assert "the best " in namespace["result"].verdict


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists()


def test_every_setting_is_documented():
    unions = encoders.AnyEncoder, samplers.AnySampler, losses.AnyLoss
    groups = [Settings, *(group for union in unions for group in get_args(get_args(union)[0]))]
    text = (ROOT / "docs/settings.md").read_text("utf-8")
    assert [
        name for group in groups for name in group.model_fields if f"`{name}`" not in text
    ] == []

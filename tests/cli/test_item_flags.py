import pandas as pd
import pytest
from servers import make_events, write_csv

import recns
from recns.cli.flags import ItemFlags

QUICK_FLAGS = "--valid", "none", "--epochs", 1, "--set", "second_stage=false"
ITEMS = pd.DataFrame({"id": range(21), "sku": [f"i{n}" for n in range(21)], "size": "S|M"})


@pytest.fixture
def paths(tmp_path):
    log_path = write_csv(tmp_path / "log.csv", make_events(0, 50))
    return log_path, write_csv(tmp_path / "items.csv", ITEMS), tmp_path / "m"


@pytest.mark.parametrize(("flags", "label"), [((), "S"), (("--label-separator", "none"), "S|M")])
def test_train_finds_the_id_column_and_applies_item_flags(paths, cli, flags, label):
    log_path, items_path, model_path = paths
    cli("train", log_path, "--items", items_path, "--out", model_path, *QUICK_FLAGS, *flags)
    model = recns.load(model_path)
    assert len(model.item_ids) == 21
    assert len(model.recommend("unknown user", where={"size": label})) == 10


def test_an_item_flag_without_a_table_is_refused(paths):
    with pytest.raises(recns.RecnsError, match="--items-id-col needs --items"):
        ItemFlags(items_id_col="sku").read_table(recns.read(paths[0]).item_ids, None)


def test_read_items_takes_the_same_options(paths):
    assert recns.read_items(paths[1], items_id_col="sku").ids.raw.tolist() == ITEMS["sku"].tolist()

import time

import pandas as pd
from servers import START_TIME, make_events, post_events, save_small_model, serve_in_process

from recns.config.splits import DAY


def test_now_follows_a_replayed_log_and_ignores_outliers(client, cli):
    def get_elapsed_hours():
        return (pd.Timestamp(client.get("/health").json()["now"]).timestamp() - START_TIME) / 3600

    post_events(client, *make_events(20_000, 20_030), {"item_id": "i1"})
    assert get_elapsed_hours() == 49
    post_events(client, *make_events(50, 90))
    assert get_elapsed_hours() == 89
    cli("update", client.model_path)
    assert client.reloader.reload()
    assert get_elapsed_hours() == 89
    post_events(client, *make_events(900, 1010))
    assert get_elapsed_hours() == 1009


def test_now_advances_to_the_wall_clock_and_no_further(tmp_path):
    events = make_events(0, 500, int(time.time()) - 900 * 3600)
    with serve_in_process(save_small_model(tmp_path / "m", events)) as client:
        post_events(client, events[0] | {"timestamp": time.time() + DAY / 2})
        assert 0 <= client.get("/health").json()["data_age_seconds"] < 1800

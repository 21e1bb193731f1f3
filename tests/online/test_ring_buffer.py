import numpy as np

from recns.model.erasure import hash_user_id
from recns.online.event_store import EventStoreRecord
from recns.online.ring_buffer import EventRingBuffer
from recns.online.stored_events import StoredEvents


def test_the_buffer_keeps_the_latest_events():
    rng, buffer, all_rows = np.random.default_rng(0), EventRingBuffer(64), []
    for batch_size in (5, 70, 1, 30, 30):
        rows = [
            (str(user), "i", 1, timestamp, None, None)
            for timestamp, user in enumerate(rng.integers(40, size=batch_size), len(all_rows))
        ]
        record = EventStoreRecord(0, "events", 0, rows)
        events = StoredEvents.from_records([record], None).events
        buffer.add_events(map(hash_user_id, events.user_ids.strings), events)
        all_rows += rows
        users, indices = buffer.find_events(hash_user_id(str(user)) for user in range(40))
        expected = sorted((int(row[0]), row[3]) for row in all_rows[-64:])
        assert list(zip(users, buffer.columns["timestamps"][indices], strict=True)) == expected

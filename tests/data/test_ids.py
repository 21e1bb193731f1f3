import pytest

from recns.data.ids import Vocabulary
from recns.data.item_table import ItemTable


@pytest.mark.parametrize("text", ["sku", "007", "1_0", " 3"])
def test_text_id_does_not_change_the_type_of_integer_ids(text):
    integers = Vocabulary.from_strings(["1", "2"], True)
    assert integers.raw.dtype == "int64"
    mixed = integers.union(Vocabulary.from_strings([text, "9"]))
    assert mixed.raw.tolist() == [1, 2, text, 9]
    assert integers.cast_ids(["5", text]).raw.tolist() == [5, text]
    table = ItemTable.empty().reindex(mixed)
    assert ItemTable.from_arrays(*table.to_arrays()).ids.raw.tolist() == [1, 2, text, 9]

"""The column names and cell values that event logs and item tables commonly use."""

import re
from collections.abc import Collection, Iterable, Sequence


def normalize_name(name: str) -> str:
    """`User ID`, `userId` and RecBole's `user_id:token` all become `userid`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]+", "", name[:200].strip().lower())


def split_words(text: str, suffixes: Iterable[str] = ("",)) -> frozenset[str]:
    return frozenset(word + suffix for word in text.split() for suffix in suffixes)


ID_SUFFIXES = "", "id", "idx"
ID_NAME = re.compile(r"(\b|_)(?i:ids?)(:token(_seq)?)?$|[a-z]I[dD]s?$")
USER = split_words("user customer visitor member client shopper reviewer", ID_SUFFIXES)
USER |= split_words("uid accountid userpseudoid customeruserid")
PREFIXED_SKU = split_words("lineitemsku variantsku productsku itemsku")
SKU = split_words("sku asin stockcode") | PREFIXED_SKU
ITEM = split_words("item product video movie article news song track book sku asin", ID_SUFFIXES)
ITEM |= SKU | split_words("iid contentid adid businessid postid listingid gameid answerid itemsid")
CLICKED = split_words("clicked click isclick isclicked hasclicked wasclicked didclick clk label")
COUNT = split_words(
    "clicks clickcount numclicks nclicks plays playcount numplays listens listencount purchases "
    "count"
)
EVENT = split_words(
    "event action interaction behavior behaviour activity feedback reaction", ("", "type")
) | split_words("eventname actionname")
GENERIC_TYPE = split_words("type kind transactiontype")
RATING = split_words(
    "rating stars starrating userrating bookrating reviewrating reviewscore ratingvalue overall"
)
TIME = (
    "timestamp timestampms timems ts unixtime unixreviewtime eventtime eventtimestamp "
    "impressiontime clicktime datetime occurredat createdat time date eventdate orderdate "
    "invoicedate"
).split()
QUANTITY = (
    "quantity qty lineitemquantity linequantity itemquantity productquantity productqty "
    "qtyordered quantityordered quantitypurchased orderquantity quantityrefund"
).split()
PRICE = "unitprice priceperunit lineitemprice itemprice productprice price itemcost".split()


def _prioritize(names: Iterable[str]) -> list[frozenset[str]]:
    return [frozenset([name]) for name in names]


NAMES_BY_ROLE: dict[str, list[frozenset[str]]] = {
    "user": [USER, *_prioritize("anonymousid customeremail email emailbilling".split())],
    "item": [
        ITEM - PREFIXED_SKU,
        PREFIXED_SKU,
        *_prioritize("isbn variantid animeid recipeid lineitemname".split()),
    ],
    "clicked": [CLICKED | {name for name in COUNT if "click" in name}],
    "event": [EVENT],
    "rating": [RATING],
    "disliked": _prioritize("disliked dislike isdislike isdisliked ishate notinterested".split()),
    "returned": _prioritize("returned isreturned isreturn isrefund isrefunded".split()),
    "status": _prioritize("financialstatus orderstatus poststatus status".split()),
    "session": _prioritize("sessionid session usersession gasessionid visitid sessionkey".split()),
    "order": _prioritize(
        "orderid ordernumber orderno ordernr ordername invoiceid invoiceno invoicenumber invoice "
        "transactionid basketid receiptid receiptnumber".split()
    ),
    "quantity": _prioritize(QUANTITY),
    "price": _prioritize(PRICE),
}
"""Groups of names in descending priority. Two columns of one group are ambiguous."""

IMPRESSION_LIST = split_words(
    "articleidsinview shownitems itemsshown shownitemids shownids impresseditems impressionitems "
    "impressions shown inview slate"
)
ITEM_LIST = split_words("items itemids products productids lineitems")
"""Lists of positives, unless another column lists those."""
CLICKED_LIST = split_words(
    "articleidsclicked clickeditems itemsclicked clickeditemids clickedids clicks clicked "
    "clickeditem clickeditemid"
)
ANY_LIST = IMPRESSION_LIST | ITEM_LIST | CLICKED_LIST

YES = split_words(
    "1 true t yes y ja wahr waar oui vrai si sí sì vero verdadero sim verdadeiro tak prawda evet "
    "kyllä igen ano да истина 是 はい 예"
)
NO = split_words(
    "0 false f no n nein nee nej nei falsch onwaar non faux falso não nao nie fałsz hay\u0131r "
    "ei nem ne нет ложь 否 いいえ 아니요"
)
SPREADSHEET_ERRORS = split_words("#div/0! #value! #ref! #name? #num! #null! #error! #spill!")

TITLE_COLUMN, AVAILABLE_COLUMN = "title", "available"
TITLE = "title itemtitle producttitle movietitle booktitle name itemname productname".split()
PROSE = split_words(
    "description shortdescription summary abstract text body bodyhtml plot overview subtitle "
    "headline"
)
AVAILABLE = "available isavailable availability instock isinstock stockstatus".split()
UNAVAILABLE = split_words("outofstock isoutofstock soldout issoldout unavailable discontinued")
"""Names of yes/no columns that mean the opposite of `available`."""
IN_STOCK = split_words(
    "available instock preorder backorder onbackorder limited limitedavailability lowstock active "
    "publish published"
)
SOLD_OUT = split_words(
    "unavailable notavailable outofstock soldout discontinued inactive archived draft"
)


def get_id_priority(name: str, id_names: Collection[str]) -> int | None:
    """Return 0 for `item_id`, then `product_id`, `sku`, `id` and `item`; None for other names."""
    name = normalize_name(name)
    if name not in id_names:
        return 3 if name == "id" else None
    if name in ("itemid", "userid"):
        return 0
    return 1 if name.endswith(("id", "idx")) else 2 if name in SKU else 4


def find_id_column(header: Sequence[str], id_names: Collection[str]) -> int | None:
    """Return the index of the column with the lowest `get_id_priority`."""
    priorities = (get_id_priority(name, id_names) for name in header)
    candidates = [(rank, index) for index, rank in enumerate(priorities) if rank is not None]
    return min(candidates)[1] if candidates else None


def map_item_columns(header: Collection[str]) -> dict[str, str]:
    """Map each source column name of an item table to its stored name."""
    stored_names = {name: name for name in header}
    for standard_name, aliases in ((TITLE_COLUMN, TITLE), (AVAILABLE_COLUMN, AVAILABLE)):
        matches = [name for alias in aliases for name in header if normalize_name(name) == alias]
        if matches and standard_name not in header:
            stored_names[matches[0]] = standard_name
    return stored_names

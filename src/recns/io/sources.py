"""Opens files, directories, globs and frames as tables."""

import glob
import json
import os
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import duckdb
import pandas as pd
import pyarrow.parquet as pq
from duckdb.sqltypes import DOUBLE, VARCHAR, DuckDBPyType

from recns.config.reading import ReadOptions
from recns.errors import RecnsError
from recns.io import find_files
from recns.io.decoding import DECOMPRESSORS, DecodedFile, decode_file
from recns.io.delimited import open_delimited
from recns.io.frames import open_frame, open_workbook
from recns.io.table import Connection, Table, quote_sql

FORMATS = {
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], "xlsx"),
    **dict.fromkeys([".zip", ".7z", ".rar", ".tar", ".tgz"], "archive"),
    ".txt": "txt",
    ".dat": "dat",
}
EBNERD_QUERIES = (
    """SELECT user_id, unnest(impression_time_fixed) AS impression_time,
    []::INTEGER[] AS article_ids_inview, [unnest(article_id_fixed)] AS article_ids_clicked
    FROM files WHERE article_id_fixed IS NOT NULL""",
    """SELECT user_id, impression_time, article_ids_inview, article_ids_clicked
    FROM files WHERE article_id_fixed IS NULL""",
)


def open_tables(connection: Connection, source: Any, options: ReadOptions) -> Iterator[Table]:
    """Yield each table of `source`. A table is valid until the next one is opened."""
    if not isinstance(source, str | os.PathLike):
        yield open_frame(connection, source)
        return
    paths = find_files(source)
    formats = {path: _detect_format(path, options) for path in paths}
    is_dataset = set(formats.values()) == {"parquet"}
    for path, file_format in ({Path(source): "parquet"} if is_dataset else formats).items():
        connection.source = str(path)
        if file_format == "parquet":
            yield _open_parquet(connection, paths if is_dataset else [path], path)
        elif file_format == "xlsx":
            yield open_workbook(connection, path, options.sheet)
        else:
            file = decode_file(path, connection.directory / "table.txt", options.encoding)
            if file_format == "jsonl":
                yield _open_json(connection, file)
            else:
                yield open_delimited(connection, file, options, file_format)


def _detect_format(path: Path, options: ReadOptions) -> str:
    inner_path = path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path
    file_format = FORMATS.get(inner_path.suffix.lower(), "csv")
    if file_format == "archive":
        raise RecnsError(f"{path} is an archive. Extract it, and pass the file inside.")
    return options.format or file_format


def _select_current_files(root: Path, paths: Sequence[Path]) -> Sequence[Path]:
    """A Delta table keeps superseded files, so replay its log from the last checkpoint."""
    commits = sorted(root.glob("_delta_log/" + "?" * 20 + ".json"))
    checkpoints = sorted(root.glob("_delta_log/*.checkpoint.parquet"))[-1:]
    actions = [row for path in checkpoints for row in pq.read_table(path).to_pylist()]
    commits = [path for path in commits if all(path.stem > c.name for c in checkpoints)]
    actions += [json.loads(line) for path in commits for line in path.read_bytes().splitlines()]
    files: dict[str, Any] = {}
    for action in actions:
        files.pop((action.get("remove") or {}).get("path", ""), None)
        files |= {action["add"]["path"]: action["add"]} if action.get("add") else {}
    if (
        any([*root.glob(".hoodie"), *root.glob("metadata/*.metadata.json")])
        or (commits and not checkpoints and int(commits[0].stem))
        or any(file.get("deletionVector") for file in files.values())
    ):
        raise RecnsError(f"{root} is a table with deleted rows. Export it as plain Parquet files.")
    current = {root / unquote(name) for name in files}
    if actions and not (paths := [path for path in paths if path in current]):
        raise RecnsError(f"There are no rows in the current version of {root}.")
    return paths


def _open_parquet(connection: Connection, paths: Sequence[Path], source: Path) -> Table:
    """A directory such as day=007 below `source` adds a text column to its files."""
    prefix = takewhile(lambda part: not re.search(r"[*?[]", part), source.expanduser().parts)
    root = source.expanduser() if os.path.exists(source.expanduser()) else Path(*prefix)
    paths = _select_current_files(root, paths)
    relation = connection.db.sql(
        f"FROM read_parquet({quote_sql([glob.escape(str(path.absolute())) for path in paths])}, "
        "union_by_name = true, hive_partitioning = false, filename = 'recns file')"
    )
    names = relation.columns[:-1]
    columns = [f"#{n + 1}" for n in range(len(names))]
    for column in (pq.read_schema(paths[0]).pandas_metadata or {}).get("columns", ()):
        if column["numpy_type"].startswith("period[") and column["field_name"] in names:
            n, frequency = names.index(column["field_name"]), column["numpy_type"][7:-1]
            start, end = pd.PeriodIndex.from_ordinals([0, 1], freq=frequency).start_time
            months = round((end - start).days / 30.4)
            step = f"{months} months" if months else f"{(end - start).total_seconds()} seconds"
            columns[n] = f"TIMESTAMP '{start}' + INTERVAL '{step}' * #{n + 1}"
    directories = {part for path in paths for part in path.relative_to(root).parts[:-1]}
    keys = sorted({part.partition("=")[0] for part in directories if "=" in part} - set(names))
    relative_path = f"""replace("recns file"[{len(str(root.absolute())) + 1}:], '\\', '/')"""
    for key in keys:
        value = f"split_part(split_part({relative_path}, {quote_sql(f'/{key}=')}, 2), '/', 1)"
        columns.append(f"nullif(url_decode({value}), '__HIVE_DEFAULT_PARTITION__')")
    if "article_id_fixed" in names:
        relation.create_view("files")
        queries = EBNERD_QUERIES[: 1 + ("article_ids_inview" in names)]
        relation = connection.db.sql(" UNION ALL ".join(queries))
        return Table(str(source), relation.columns, relation, is_typed=True)
    table = Table(str(source), [*names, *keys], relation.project(", ".join(columns)), is_typed=True)
    if "article_ids_inview" in names and paths[0].with_name("history.parquet").exists():
        table.notes.append("Skipped history.parquet: pass the directory to read it too.")
    return table


def _open_json(connection: Connection, file: DecodedFile) -> Table:
    """DuckDB infers the keys. Its inferred types would turn date-like ids into dates."""
    if not file.path.stat().st_size:
        raise RecnsError(f"{file.source} is empty. Export it again.")
    path = glob.escape(str(file.path))
    inferred = connection.db.read_json(
        path, sample_size=2**31 - 1, field_appearance_threshold=0.0, map_inference_threshold=1000
    )
    if all(
        dtype.id == "map" or re.match(r'STRUCT\("\d+" ', str(dtype)) for dtype in inferred.types
    ):
        raise RecnsError(
            f"{file.source} has an object for each column, not for each row. In pandas, write it "
            "with to_json(orient='records', lines=True)."
        )
    types = dict(zip(inferred.columns, map(str, map(_relax_type, inferred.types)), strict=True))
    relation = connection.db.read_json(path, columns=types)
    return Table(file.source, inferred.columns, relation, is_typed=True)


def _relax_type(dtype: DuckDBPyType) -> DuckDBPyType:
    """Integers and lists of floats keep their type. Other scalars become text."""
    children: Any = dtype.children if dtype.id in ("struct", "list") else None
    if dtype.id == "struct":
        return duckdb.struct_type({key: _relax_type(child) for key, child in children})
    if dtype.id == "list":
        return dtype if children[0][1] == DOUBLE else duckdb.list_type(_relax_type(children[0][1]))
    return dtype if dtype.id.endswith(("int", "integer")) else VARCHAR

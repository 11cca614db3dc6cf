"""Runs a mapping's SQL query over one file, in a database that holds nothing else."""

import duckdb

from slatepace.files.store import Store, literal
from slatepace.files.tables import Table
from slatepace.schemas.errors import FileError


def apply_query(table: Table, query: str) -> FileError | None:
    """Replaces the table's rows by the query's. If the query does not fit its columns, says why instead."""
    sandbox = Store()
    given, result = sandbox.folder / "input", sandbox.folder / "result"
    try:
        if [each.type for each in duckdb.extract_statements(query)] != [duckdb.StatementType.SELECT]:
            raise FileError("query: should be one SELECT over the table `input`")
        if not table.copy.exists():
            table.store.run(f"COPY ({_typed_rows(table)}) TO {literal(table.copy)} (FORMAT parquet)")
        table.copy.replace(given)
        sandbox.run(f"CREATE VIEW input AS FROM read_parquet({literal(given)}, hive_partitioning = false)")
        sandbox.run(f"COPY (FROM query(?)) TO {literal(result)} (FORMAT parquet)", query)
    except duckdb.Error as error:
        fault = FileError(f"{table.path}: query: {str(error).partition('LINE')[0].strip()}")
        if isinstance(error, duckdb.BinderException):
            return fault
        raise fault from None
    table.source = f"{table.path} (rows of the query)"
    table.load_parquet(result.replace(table.copy))
    return None


def _typed_rows(table: Table) -> str:
    """Delimited cells stay text, so that ids keep their zeros. JSON becomes numbers, lists and structs."""
    if table.objects:
        [(shape,)] = table.store.run(f"SELECT json_group_structure(c0::JSON) FROM {table.objects}")
        return f"SELECT unnest(from_json(c0, {literal(shape)})) FROM {table.objects} ORDER BY line"
    names = [name.replace('"', '""') for name in table.columns]
    cells = ", ".join(f'trim(c{number}) AS "{name}"' for number, name in enumerate(names) if name)
    return f"SELECT {cells} FROM {table.name} ORDER BY line"

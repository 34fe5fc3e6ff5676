"""Lets through only queries that read this database and nothing else.

ClickHouse's `readonly` is not enough by itself: it permits INTO OUTFILE, secrets in system tables and functions that
read files. So ClickHouse first parses the query, passed as a string, and prints it back. That text is one statement
with no comments and one way of quoting, and it is both checked and run. Every name in it that ClickHouse knows as a
function or a database must be on an allow-list, so anything that a later version adds is refused.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from foreshock.errors import UserError
from foreshock.history import allowed
from foreshock.history.parameters import Params, bind

if TYPE_CHECKING:
    from clickhouse_connect.driver import Client

MAX_QUERY_BYTES = 100_000

_TOKEN = re.compile(
    r"""(?P<text>'(?:[^'\\]|\\.)*')
    | (?P<quoted>`(?:[^`\\]|\\.)*`|"(?:[^"\\]|\\.)*")
    | (?P<word>[\w$]+)
    | (?P<sign>\S)""",
    re.VERBOSE | re.DOTALL,
)
_EXPLAIN = re.compile(r"EXPLAIN (?:PLAN |PIPELINE |ESTIMATE |SYNTAX )?(?:(?:indexes|actions|header) = [01],? )*")
_CATALOGUE = "FROM system.{} WHERE database = currentDatabase()"
_SHOW_TABLES = f"SELECT name, comment {_CATALOGUE.format('tables')} AND comment NOT LIKE 'Internal:%' ORDER BY name"
_REFUSED_CLAUSES = {
    "SETTINGS": "a query cannot change settings; remove the SETTINGS clause",
    "OUTFILE": "a query cannot write files; remove INTO OUTFILE and redirect the output instead",
    "FORMAT": "remove the FORMAT clause; choose the format with --format, or over HTTP with ?format=",
}


class _SqlToken(NamedTuple):
    kind: str
    text: str
    start: int
    end: int

    @property
    def name(self) -> str:
        """The identifier that it stands for, if any."""
        return {"word": self.text, "quoted": self.text[1:-1]}.get(self.kind, "")


def checked(client: "Client", sql: str, params: Params) -> str:
    """The text to run for a user's query, or a UserError that says what is not allowed."""
    text = _parsed(client, sql)
    if text == "SHOW TABLES":
        return _SHOW_TABLES
    if described := re.fullmatch(r"(?:DESCRIBE TABLE|SHOW COLUMNS FROM) (\w+)", text):
        return _describe(client, described[1])
    prefix = match[0] if (match := _EXPLAIN.match(text)) else ""
    select = text.removeprefix(prefix)
    if not select.lstrip("(").startswith(("SELECT ", "WITH ")):
        raise UserError("history is read-only: a query must be a SELECT, EXPLAIN SELECT, SHOW TABLES or DESCRIBE")
    tokens = [_SqlToken(str(each.lastgroup), each[0], *each.span()) for each in _TOKEN.finditer(select)]
    _check_clauses(tokens)
    _check_functions(client, tokens)
    select = _with_own_catalogue(client, select, tokens)
    _check_sources(client, select, params)
    return prefix + select


def _parsed(client: "Client", sql: str) -> str:
    from clickhouse_connect.driver.exceptions import DatabaseError

    if not sql.strip():
        raise UserError("the query is empty; try SHOW TABLES")
    if "\0" in sql or len(encoded := sql.encode(errors="replace")) > MAX_QUERY_BYTES:
        raise UserError(f"a query must be text of at most {MAX_QUERY_BYTES:,} bytes")
    try:  # sent in hexadecimal, so that no client or server escapes or substitutes any of it
        text = client.raw_query(f"SELECT formatQuerySingleLine(unhex('{encoded.hex()}'))", fmt="RawBLOB")
        return text.decode()
    except DatabaseError as error:
        raise type(error)(re.sub(r":? In scope SELECT format.*(?=\. \()", "", str(error), flags=re.DOTALL)) from None
    except UnicodeDecodeError:
        raise UserError("the query holds bytes that are not UTF-8; write them with unhex()") from None


def _describe(client: "Client", table: str) -> str:
    sql = f"SELECT name, type, comment {_CATALOGUE.format('columns')} AND table = '{table}' ORDER BY position"
    if not client.command(f"EXISTS TABLE `{table}`"):
        raise UserError(f"there is no table named {table}; SHOW TABLES lists them")
    return sql


def _check_clauses(tokens: Sequence[_SqlToken]) -> None:
    for token, following in pairwise([*tokens, _SqlToken("sign", "", 0, 0)]):
        if token.kind == "word" and token.text in _REFUSED_CLAUSES and following.text != "(":
            raise UserError(_REFUSED_CLAUSES[token.text])
        if token.kind == "sign" and token.text in ";'`\"#":
            raise UserError(f"the query holds a {token.text} that is not understood; simplify it")
        if token.text == ":" and following.name.lower() == "identifier":
            raise UserError("a parameter can hold a value, not the name of a table or column")


def _check_functions(client: "Client", tokens: Sequence[_SqlToken]) -> None:
    """A scalar function counts even where it is not called, since `arrayMap(name, ...)` and APPLY take a bare name."""
    names = sorted({token.name.lower() for token in tokens if token.name})
    known = client.query(allowed.KNOWN_FUNCTIONS, {"names": names}).result_rows
    refused = {(name.lower(), kind) for name, kind, *rest in known if not allowed.is_allowed(name, kind, *rest)}
    for index, token in enumerate(tokens):
        name, after = token.name.lower(), [each.text for each in tokens[index + 1 : index + 4]]
        if (name, "scalar") in refused:
            raise UserError(f"{token.name} is a function that reaches beyond history, so a query cannot use that name")
        if (name, "table") in refused and after[:1] == ["("] and not (name == "format" and _is_a_template(after)):
            raise _table_function_refused(token.name)


def _is_a_template(after: Sequence[str]) -> bool:
    """`format('{}', x)` makes text, while the table function of that name takes a data format first."""
    return len(after) == 3 and after[1].startswith("'") and "{" in after[1] and after[2] == ","


def _with_own_catalogue(client: "Client", select: str, tokens: Sequence[_SqlToken]) -> str:
    """Refuse other databases, and narrow the system tables that describe them all to ours."""
    others = client.query("SELECT lower(name) FROM system.databases WHERE name != currentDatabase()").result_rows
    for start, end, database, table in reversed(list(_qualified_names(tokens))):
        if (database.lower(),) not in others and database.lower() != "system":
            continue
        if database != "system" or table not in allowed.SYSTEM_TABLES:
            usable = ", ".join(f"system.{name}" for name in allowed.SYSTEM_TABLES)
            raise UserError(f"{database}.{table} is outside history; beside its own tables a query can read {usable}")
        select = select[:start] + allowed.SYSTEM_TABLES[table] + select[end:]
    return select


def _qualified_names(tokens: Sequence[_SqlToken]) -> Iterator[tuple[int, int, str, str]]:
    for index, token in enumerate(tokens):
        first, dot, rest = token.name.partition(".")
        if dot:
            yield token.start, token.end, first, rest
        elif first and index + 2 < len(tokens) and tokens[index + 1].text == ".":
            yield token.start, tokens[index + 2].end, first, tokens[index + 2].name


def _check_sources(client: "Client", select: str, params: Params) -> None:
    """Only a SELECT without output clauses parses as a subquery, and its tree shows what stands after each FROM."""
    tree = client.raw_query(f"EXPLAIN AST SELECT * FROM (\n{select}\n)", bind(select, params), fmt="TabSeparatedRaw")
    for node, child in pairwise(line.split() for line in tree.decode(errors="replace").splitlines()):
        if node[:1] == ["TableExpression"] and child[:1] == ["Function"] and child[1] not in allowed.TABLE_FUNCTIONS:
            raise _table_function_refused(child[1])


def _table_function_refused(name: str) -> UserError:
    return UserError(f"the table function {name} is not allowed; a query can use {', '.join(allowed.TABLE_FUNCTIONS)}")

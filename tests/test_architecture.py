"""Limits on the package's structure, which keep features from spreading through it."""

import ast
import re
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

import sklearn_ite

PACKAGE = Path(sklearn_ite.__file__).parent
MAX_FILE_COUNT, MAX_BASE_LINE_COUNT, MAX_KIND_CONDITION_COUNT = 20, 329, 100
# An expression that asks for the kind of the treatment or of the outcome.
KIND_QUERY = re.compile(
    r"\.(dose|kinds|binary|is_binary|binary_outcome_|is_censored|has_instrument_?"
    r"|has_single_effect|fits_slopes)$"
    r"|^(is_)?(dose|binary|per_unit)$|^has_(dose|several_arms)$"
    r"|^isinstance\(.*\b(Dose|\w+Arms|\w+Outcome|Dose\w+|Categorical(Score|Predictions)"
    r"|ComplierEffect|AverageSlope|ArmEffects)\b"
    r"|\.(instrument|event|observed) is (not )?None$"
    r"|[=!]= (BINARY|CONTINUOUS)_OUTCOME|\bn_arms (==|!=|>|<) 2$"
)
# These handle serialized state or arbitrary callables, which have no static type.
UNTYPED_MODULES = "_persistence", "_parallel.py", "compiling.py"


@cache
def parse_modules():
    paths = sorted(PACKAGE.rglob("*.py"))
    return {path.relative_to(PACKAGE): ast.parse(path.read_text()) for path in paths}


def list_conditions(node):
    """Return the expressions whose truth value `node` uses."""
    match node:
        case ast.If() | ast.IfExp() | ast.While() | ast.Assert():
            return [node.test]
        case ast.comprehension():
            return node.ifs
        case ast.BoolOp():
            return [node]
    return []


def find_kind_conditions():
    """Return the (path, line) of each condition that depends on a kind."""
    return {
        (path, condition.lineno)
        for path, tree in parse_modules().items()
        for node in ast.walk(tree)
        for condition in list_conditions(node)
        for part in ast.walk(condition)
        if isinstance(part, ast.expr) and KIND_QUERY.search(ast.unparse(part))
    }


def find_foreign_private_reads():
    """Return each read of a private attribute that only other packages define."""
    owners, reads = defaultdict(set), []
    for path, tree in parse_modules().items():
        for node in ast.walk(tree):
            match node:
                case ast.ClassDef(body=body):
                    for statement in body:
                        target = getattr(statement, "target", statement)
                        for name in getattr(statement, "targets", [target]):
                            name = getattr(name, "name", getattr(name, "id", None))
                            owners[name].add(path.parts[0])
                case ast.Attribute(ctx=ast.Store(), value=ast.Name(id="self")):
                    owners[node.attr].add(path.parts[0])
                case ast.Attribute(attr=name, value=value) if re.match("_[a-z]", name):
                    if ast.unparse(value) not in ("self", "cls", "super()"):
                        reads.append((path, name))
    return [
        f"{path}: {name}"
        for path, name in reads
        if owners[name] and path.parts[0] not in owners[name]
    ]


def test_no_directory_has_too_many_files():
    counts = Counter(path.parent for path in parse_modules())
    assert max(counts.values()) <= MAX_FILE_COUNT, counts.most_common(3)


def test_the_base_module_is_short_and_ignores_kinds():
    assert len((PACKAGE / "base.py").read_text().splitlines()) <= MAX_BASE_LINE_COUNT
    assert Path("base.py") not in {path for path, _ in find_kind_conditions()}


def test_few_conditions_depend_on_a_kind():
    counts = Counter(path.parts[0] for path, _ in find_kind_conditions())
    assert counts.total() <= MAX_KIND_CONDITION_COUNT, counts


def test_no_package_reads_the_private_attributes_of_another():
    assert find_foreign_private_reads() == []


def test_no_function_returns_any():
    untyped = [
        f"{path}: {node.name}"
        for path, tree in parse_modules().items()
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
        and getattr(node.returns, "id", None) == "Any"
        and not node.name.startswith("__")
        and not {*path.parts} & {*UNTYPED_MODULES}
    ]
    assert untyped == []

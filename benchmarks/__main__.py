"""Run a benchmark suite. Without SUITE, list the suites."""

import argparse
import ast
import importlib
import inspect
import sys
from collections.abc import Sequence
from pathlib import Path
from types import NoneType
from typing import Annotated, Literal, Union, get_args, get_origin

from .peers import MissingPeerError
from .runner import ALLOW_EMPTY

PROGRAM = "python -m benchmarks"


def list_suites():
    """Return the first docstring line of each suite by name, without importing it."""
    paths = sorted(Path(__file__).with_name("suites").glob("[!_]*.py"))
    return {
        path.stem: ast.get_docstring(ast.parse(path.read_bytes())).splitlines()[0]
        for path in paths
    }


def parse_command(arguments):
    """Return the function that `arguments` select, and its keyword arguments.

    Only the selected suite is imported, so the others add nothing to its peak memory.
    """
    suites = list_suites()
    parser = _create_parser(argparse.ArgumentParser, prog=PROGRAM, description=__doc__)
    suite_parsers = parser.add_subparsers(title="suites", metavar="SUITE")
    for name, summary in suites.items():
        suite_parser = _create_parser(suite_parsers.add_parser, name, help=summary)
        if arguments and arguments[0] == name:
            module = importlib.import_module(f".suites.{name}", __package__)
            _add_suite(suite_parser, module)
    parser.set_defaults(_function=parser.print_help)
    options = vars(parser.parse_args(arguments))
    return options.pop("_function"), options


def _create_parser(factory, *arguments, **keywords):
    if "help" in keywords:  # argparse applies %-formatting to help strings.
        keywords["help"] = keywords["help"].replace("%", "%%")
    formatter = argparse.RawDescriptionHelpFormatter
    return factory(*arguments, formatter_class=formatter, **keywords)


def _add_suite(parser, module):
    parser.description = module.__doc__
    if not hasattr(module, "COMMANDS"):
        _add_parameters(parser, module.run_suite)
        return
    command_parsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, function in module.COMMANDS.items():
        description = inspect.getdoc(function)
        command_parser = _create_parser(
            command_parsers.add_parser,
            name,
            help=description.splitlines()[0],
            description=description,
        )
        _add_parameters(command_parser, function)


def _add_parameters(parser, function):
    """Add an option for each keyword-only parameter, and a positional for the rest."""
    parser.set_defaults(_function=function)
    for name, parameter in inspect.signature(function).parameters.items():
        settings = _translate_annotation(parameter.annotation)
        if parameter.kind is parameter.KEYWORD_ONLY:
            name = "--" + name.replace("_", "-")
            settings["default"] = parameter.default
            if parameter.default not in (None, False):
                settings["help"] = f"{settings.get('help', '')} (default: %(default)s)"
        parser.add_argument(name, **settings)


def _translate_annotation(annotation):
    """Return the keywords of `add_argument` that a type annotation implies."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        settings = _translate_annotation(arguments[0]) | {"help": arguments[1]}
        return settings | {"nargs": "*"} if ALLOW_EMPTY in arguments else settings
    if origin is Union:
        (value_type,) = set(arguments) - {NoneType}
        return _translate_annotation(value_type)
    if origin is Sequence:
        return _translate_annotation(arguments[0]) | {"nargs": "+"}
    if origin is Literal:
        return {"type": type(arguments[0]), "choices": arguments}
    return {"action": "store_true"} if annotation is bool else {"type": annotation}


def main(arguments):
    function, options = parse_command(arguments)
    try:
        function(**options)
    except MissingPeerError as error:
        sys.exit(f"{PROGRAM}: error: {error}")


if __name__ == "__main__":
    main(sys.argv[1:])

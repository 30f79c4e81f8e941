"""Makes a right answer from BFCL's ground truth, which lists the values that each parameter may have.

Only the sandboxed helper process imports this module.
"""

import ast
import contextlib
import inspect
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bfcl_eval.constants.enums import Language
from bfcl_eval.eval_checker.ast_eval.ast_checker import simple_function_checker

_LEFT_OUT = ""


def with_keywords(line: str, methods: Mapping[str, Any]) -> dict[str, Any]:
    """Read a call such as `cd('docs')`, and name each of its arguments."""
    call = ast.parse(line, mode="eval").body
    assert isinstance(call, ast.Call)
    name = ast.unparse(call.func)
    _, *parameters = inspect.signature(methods[name]).parameters
    given = [*zip(parameters, call.args, strict=False), *((each.arg, each.value) for each in call.keywords)]
    return {name: {parameter: ast.literal_eval(value) for parameter, value in given}}


def accepted_call(
    truth: Mapping[str, Any], functions: Sequence[Any], language: Any, model: str
) -> dict[str, Any]:
    """Give each parameter the first of its values that the checker takes."""
    ((name, choices),) = truth.items()
    parameters = next(each["parameters"] for each in functions if each["name"] == name)
    alone = {"name": name, "parameters": {**parameters, "required": []}}
    arguments = {}
    for parameter, values in choices.items():
        if _LEFT_OUT in values and parameter not in parameters["required"]:
            continue
        for candidate in (text for value in values for text in _spellings(value, language)):
            with contextlib.suppress(Exception):  # the package's converters raise on what they cannot read
                given, wanted = {name: {parameter: candidate}}, {name: {parameter: values}}
                if simple_function_checker(alone, given, wanted, language, model)["valid"]:
                    arguments[parameter] = candidate
                    break
    return {name: arguments}


def _first_choices(value: Any) -> Any:
    """In an object, each key has a list of values again."""
    if isinstance(value, list):
        return list(map(_first_choices, value))
    if not isinstance(value, dict):
        return value
    kept = {
        key: each
        for key, each in value.items()
        if not isinstance(each, list) or (each and _LEFT_OUT not in each)
    }
    return {key: each[0] if isinstance(each, list) else each for key, each in kept.items()}


def _spellings(listed: Any, language: Any) -> Iterator[Any]:
    """In Java and JavaScript, each argument is a string of source code."""
    value = _first_choices(listed)
    if language == Language.PYTHON or isinstance(value, str):
        yield value
        return
    text = json.dumps(value)
    yield from (text, f"{text}L", f"{text}f", f"{text}n", repr(value))
    if isinstance(value, list):
        bare = ", ".join(each if isinstance(each, str) else json.dumps(each) for each in value)
        for items in (text[1:-1], bare, ", ".join(f"{each}L" for each in value)):
            yield from (f"new Object[]{{{items}}}", f"new ArrayList<>(Arrays.asList({items}))", f"[{items}]")
    elif isinstance(value, dict):
        entries = " ".join(f"put({json.dumps(key)}, {json.dumps(each)});" for key, each in value.items())
        yield f"new HashMap<String, Object>() {{{{ {entries} }}}}"

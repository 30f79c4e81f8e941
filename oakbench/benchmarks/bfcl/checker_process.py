"""The calls to bfcl-eval. Only a sandboxed helper process imports this module, with that package's Python."""

import ast
import builtins
import contextlib
import copy
import importlib
import inspect
import json
import os
import resource
import sys
from collections.abc import Iterator
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any

_CALLS_MODEL, _TEXT_MODEL = "calls", "text"
_MOST_BYTES = 4 * 2**30
_REFUSED_CALL = "not_a_plain_call_of_a_given_function()"

resource.setrlimit(resource.RLIMIT_AS, (_MOST_BYTES, _MOST_BYTES))
os.environ["BFCL_PROJECT_ROOT"] = "/tmp"
# These two modules import every vendor's client and pandas. The checkers need only one flag from them.
_models = sys.modules["bfcl_eval.constants.model_config"] = ModuleType("model_config")
vars(_models)["MODEL_CONFIG_MAPPING"] = {
    name: SimpleNamespace(underscore_to_dot=name == _CALLS_MODEL) for name in (_CALLS_MODEL, _TEXT_MODEL)
}
sys.modules["bfcl_eval.eval_checker.eval_runner_helper"] = ModuleType("eval_runner_helper")

import references  # noqa: E402
from bfcl_eval import utils  # noqa: E402
from bfcl_eval.constants import category_mapping, default_prompts, enums, executable_backend_config  # noqa: E402
from bfcl_eval.constants.type_mappings import GORILLA_TO_OPENAPI  # noqa: E402
from bfcl_eval.eval_checker import eval_runner  # noqa: E402
from bfcl_eval.eval_checker.multi_turn_eval import multi_turn_utils  # noqa: E402
from bfcl_eval.model_handler import utils as handling  # noqa: E402

_Entry = dict[str, Any]


@cache
def _entries(category: str, for_model: bool) -> dict[str, tuple[_Entry, Any]]:
    """Return each task's entry and ground truth. The package pairs them by position."""
    entries = utils.load_dataset_entry(category, include_language_specific_hint=for_model)
    if utils.is_relevance_or_irrelevance(category):
        return {entry["id"]: (entry, None) for entry in entries}
    truths = utils.load_ground_truth_entry(category)
    return {entry["id"]: (entry, truth["ground_truth"]) for entry, truth in zip(entries, truths, strict=True)}


def _find(task_id: str, for_model: bool = False) -> tuple[str, _Entry, Any]:
    category = utils.extract_test_category_from_id(task_id)
    return category, *copy.deepcopy(_entries(category, for_model)[task_id])


def tasks() -> list[_Entry]:
    return [
        {
            "id": task_id,
            "category": category,
            "messages": [message for turn in entry["question"] for message in turn],
            "functions": None if utils.is_multi_turn(category) else json.dumps(entry["function"]),
            "truth": json.dumps(truth),
        }
        for category in (*category_mapping.SINGLE_TURN_CATEGORY, *category_mapping.MULTI_TURN_CATEGORY)
        for task_id, (entry, truth) in _entries(category, True).items()
    ]


def turns(task_id: str) -> tuple[list[tuple[Any, Any]], int]:
    """Return each turn's messages and tools, and the most steps that a turn may take."""
    entry, found = _find(task_id, for_model=True)[1], []
    for number, messages in enumerate(entry["question"]):
        if held_back := entry.get("missed_function", {}).get(str(number)):
            entry["function"] += held_back
            messages = [
                {"role": "user", "content": default_prompts.DEFAULT_USER_PROMPT_FOR_ADDITIONAL_FUNCTION_FC}
            ]
        style = enums.ModelStyle.OPENAI_COMPLETIONS
        found.append((messages, handling.convert_to_tool(entry["function"], GORILLA_TO_OPENAPI, style)))
    return found, default_prompts.MAXIMUM_STEP_LIMIT


class _Decoder:
    """Stands in for a model's handler. It reads a list of calls, or the Python of a prompted model.

    The package would run any expression, which could then change the verdict. Only plain calls get through.
    """

    def __init__(self, entry: _Entry) -> None:
        self._methods = _methods_of(entry)

    def decode_ast(self, result: Any, language: Any, has_tool_call_tag: bool = False) -> Any:
        if not isinstance(result, str):
            return [{name.replace(".", "_"): arguments} for name, arguments in _calls(result)]
        if language == enums.ReturnFormat.PYTHON:
            _require_no_code(result)
        return handling.default_decode_ast_prompting(result, language)

    def decode_execute(self, result: Any, has_tool_call_tag: bool = False) -> list[str]:
        if isinstance(result, str):
            _require_no_code(result)
            lines = handling.default_decode_execute_prompting(result)
        else:
            lines = handling.convert_to_function_call([dict([call]) for call in _calls(result)])
        return [line if self._is_plain(line) else _REFUSED_CALL for line in lines]

    def _is_plain(self, line: str) -> bool:
        """Whether it holds only literals, and calls of the task's functions or of names that do not exist."""
        try:
            nodes = list(ast.walk(ast.parse(line, mode="eval")))
        except (SyntaxError, ValueError):
            return False
        called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        plain = (
            ast.Expression,
            ast.Call,
            ast.keyword,
            ast.Constant,
            ast.List,
            ast.Tuple,
            ast.Dict,
            ast.UnaryOp,
        )
        return all(
            (node.id in self._methods and id(node) in called)
            or not (hasattr(builtins, node.id) or hasattr(multi_turn_utils, node.id) or node.id in _LOCALS)
            if isinstance(node, ast.Name)
            else isinstance(node, (*plain, ast.Load, ast.USub))
            for node in nodes
        )


_LOCALS = set(multi_turn_utils.execute_multi_turn_func_call.__code__.co_varnames)


def _calls(result: Any) -> Iterator[tuple[str, Any]]:
    """The arguments may be an object, or its JSON as an API gives it."""
    for call in result:
        ((name, arguments),) = call.items()
        yield name, json.loads(arguments) if isinstance(arguments, str) else arguments


def _require_no_code(text: str) -> None:
    """The package's parser evaluates arithmetic. Refuse any that holds more than literals."""
    body = text.strip("`\n ")
    body = ("" if body.startswith("[") else "[") + body + ("" if body.endswith("]") else "]")
    literal = ast.BinOp, ast.UnaryOp, ast.Constant, ast.List, ast.Tuple, ast.operator, ast.unaryop, ast.Load
    for node in ast.walk(ast.parse(body, mode="eval")):
        if isinstance(node, ast.BinOp) and not all(isinstance(each, literal) for each in ast.walk(node)):
            raise ValueError("an argument is code, and no value")


def _methods_of(entry: _Entry) -> dict[str, Any]:
    modules = executable_backend_config.CLASS_FILE_PATH_MAPPING
    classes = (
        getattr(importlib.import_module(modules[name]), name) for name in entry.get("involved_classes", ())
    )
    members = (member for each in classes for member in inspect.getmembers(each, inspect.isfunction))
    return {name: method for name, method in members if not name.startswith("_")}


@contextlib.contextmanager
def _fresh_state() -> Iterator[None]:
    """The package keeps each simulated service in a global variable, and would go on with it."""
    try:
        yield
    finally:
        for name in [name for name in vars(multi_turn_utils) if name.endswith("_instance")]:
            delattr(multi_turn_utils, name)


@_fresh_state()
def execute(task_id: str, made: list[list[Any]]) -> list[str] | None:
    """Make all the calls so far, and return the results of the last step, or None if it cannot be read."""
    category, entry, _ = _find(task_id)
    decoder, results = _Decoder(entry), None
    for step in (step for turn in made for step in turn):
        try:
            lines = decoder.decode_execute(step)
        except (ValueError, AttributeError, RecursionError):
            results = None
            continue
        services = entry.get("initial_config", {}), entry["involved_classes"]
        results, _ = multi_turn_utils.execute_multi_turn_func_call(
            lines, *services, _CALLS_MODEL, task_id, long_context="long_context" in category
        )
    return results


def _result_in(output: str) -> Any:
    """Return the JSON list that the output is, alone or in a fenced block, or else the output itself."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(output.strip().removeprefix("```json").strip("`")), list):
            return parsed
    return output


@_fresh_state()
def check(task_id: str, output: str) -> str | None:
    """Return the package's reason for refusing the output, or None if it is right."""
    category, entry, truth = _find(task_id)
    result, decoder = _result_in(output), _Decoder(entry)
    model = _TEXT_MODEL if isinstance(result, str) else _CALLS_MODEL
    try:
        if utils.is_relevance_or_irrelevance(category):
            verdict = eval_runner._evaluate_single_relevance_entry(
                decoder, task_id, result, entry, model, category
            )
        elif utils.is_multi_turn(category):
            check_turns = eval_runner._evaluate_single_multi_turn_entry
            verdict = check_turns(decoder, task_id, result, truth, entry, model, category)
        else:
            language = _language(category)
            verdict = eval_runner._evaluate_single_ast_entry(
                decoder,
                task_id,
                result,
                truth,
                entry,
                model,
                category,
                enums.Language[language],
                enums.ReturnFormat[language],
            )
    except Exception as error:
        return f"the checker could not read its answer: {error!r}"
    if verdict["valid"]:
        return None
    if result == []:
        return "it made no call"
    if verdict.get("error_type") == "irrelevance_error:decoder_success":
        return "it made a call, and none of the functions fits"
    fault = verdict["error"]
    fault = fault.get("error_message", fault) if isinstance(fault, dict) else fault
    return " ".join(str(fault[0] if isinstance(fault, list) and fault else fault).split()).rstrip(".")


def _language(category: str) -> str:
    return "JAVA" if utils.is_java(category) else "JAVASCRIPT" if utils.is_js(category) else "PYTHON"


@cache
def reference(task_id: str) -> str | None:
    """Return an output made from the ground truth, or None if the checker refuses it."""
    category, entry, truth = _find(task_id)
    calls: list[Any]
    if utils.is_relevance_or_irrelevance(category):
        calls = [] if "irrelevance" in category else [{entry["function"][0]["name"]: {}}]
    elif utils.is_multi_turn(category):
        methods = _methods_of(entry)
        calls = [[[references.with_keywords(line, methods) for line in turn]] for turn in truth]
    else:
        language = enums.Language[_language(category)]
        calls = [references.accepted_call(each, entry["function"], language, _TEXT_MODEL) for each in truth]
    return output if check(task_id, output := json.dumps(calls)) is None else None

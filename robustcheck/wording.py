"""Errors name pytest's options and Python's keywords. The command and `evaluate` have names of their own."""

import ast
import re
import shlex

_FLAGS = (
    "name|checkpoint|checkpoint_key|classes|channels|input_size|resize|crop|mean|std|"
    "corruptions|severities|reference|bit_depth|scores|transform_input"
)


def for_the_command(message: str) -> str:
    def flag(found: re.Match[str]) -> str:
        value = (found[2] or "").strip('"')
        return f"--{found[1].replace('_', '-')}{f' {value}' * bool(value and '...' not in value)}"

    message = message.replace("--robust-data", "--data-path").replace("--robust-", "--")
    message = re.sub(r"(?m)classes=(\[['\"].*\])$", _class_list, message)
    message = re.sub(r"\bModel\((?:\.\.\., )?([a-z][^()]*)\)", r"\1", message)
    return re.sub(
        rf'(?<![\w(-])({_FLAGS})=(\[\.\.\.\]|\.\.\.|"\w+"|\d+(?![\d/]|\.\d)|(?=[ .,]|$))', flag, message
    )


def _class_list(found: re.Match[str]) -> str:
    return f"--classes {shlex.quote(','.join(ast.literal_eval(found[1])))}"


def for_evaluate(message: str) -> str:
    message = re.sub(r"--robust-data ([^\s=]+)=PATH", r'data_paths={"\1": PATH}', message)
    message = message.replace("--robust-no-cache", "cache=False")
    return re.sub(
        r"--robust-((?!save)[a-z-]*[a-z])",
        lambda found: f"{found[1].replace('-', '_')}=".replace("data=", "data_paths="),
        message,
    )

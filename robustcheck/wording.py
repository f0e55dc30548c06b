"""Errors name pytest's options and Python's keywords. The command and `evaluate` have names of their own."""

import re

_FLAGS = (
    "name|checkpoint|checkpoint_key|classes|channels|input_size|resize|crop|mean|std|"
    "corruptions|severities|reference"
)


def for_the_command(message: str) -> str:
    def flag(found: re.Match[str]) -> str:
        value = (found[2] or "").strip('"')
        return f"--{found[1].replace('_', '-')}{f' {value}' * bool(value and '...' not in value)}"

    message = message.replace("--robust-data", "--data-path").replace("--robust-", "--")
    message = re.sub(r"\bModel\((?:\.\.\., )?([a-z][^()]*)\)", r"\1", message)
    return re.sub(
        rf'(?<![\w(-])({_FLAGS})=(\[\.\.\.\]|\.\.\.|"\w+"|\d+(?![\d/]|\.\d)|(?=[ .,]|$))', flag, message
    )


def for_evaluate(message: str) -> str:
    special = {"data NAME=PATH": "data_paths={NAME: PATH}", "no-cache": "cache=False"}
    for option, keyword in special.items():
        message = message.replace(f"--robust-{option}", keyword)
    return re.sub(
        r"--robust-((?!save)[a-z-]*[a-z])",
        lambda found: f"{found[1].replace('-', '_')}=".replace("data=", "data_paths="),
        message,
    )

"""`${VAR}`, `${VAR:-default}` and `${file:PATH}` in values. What they yield is never parsed."""

import os
import pathlib
import re

MAX_FILE_BYTES = 1 << 16

_REFERENCE = re.compile(r"\$\$\{|\$\{([^}]*)(\}?)")
_VARIABLE = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)(?::-(.*))?", re.DOTALL)


def substitute(text: str, folder: pathlib.Path) -> str:
    """Raise ValueError if something referred to is not there."""

    def resolve(reference: re.Match[str]) -> str:
        if reference[0] == "$${":
            return "${"
        inside, closed = reference.groups()
        if closed and inside.startswith("file:"):
            return _read(folder / inside.removeprefix("file:").strip())
        if not closed or not (variable := _VARIABLE.fullmatch(inside)):
            raise ValueError(
                "expected ${VAR}, ${VAR:-default} or ${file:PATH}; write $${ for a plain ${"
            )
        name, default = variable.groups()
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            raise ValueError(f"the environment variable {name} is not set")
        return os.environ[name]

    return _REFERENCE.sub(resolve, text)


def _read(path: pathlib.Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ValueError(f"{path} is larger than {MAX_FILE_BYTES >> 10} KiB")
        return content.decode("utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text") from None

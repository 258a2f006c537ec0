"""The settings of the user's package managers, without their credentials."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from pi_bridge.sandbox._network.rules import Destination

_IN_HOME = (
    *(".config/pip/pip.conf", ".pip/pip.conf", "Library/Application Support/pip/pip.conf"),
    *(".config/uv/uv.toml", ".condarc", ".mambarc", ".config/conda/.condarc", ".conda/.condarc"),
    *(".npmrc", ".yarnrc", ".yarnrc.yml", ".config/pnpm/rc", ".bunfig.toml"),
    *(".cargo/config.toml", ".cargo/config", ".config/go/env", ".m2/settings.xml", ".gemrc"),
)
_IN_SYSTEM = (
    "/etc/pip.conf",
    "/etc/xdg/pip/pip.conf",
    "/etc/uv/uv.toml",
    "/etc/conda/.condarc",
    "/etc/npmrc",
)
_IN_TOOLCHAIN = ("pip.conf", ".condarc", "etc/npmrc")
_NAMING_A_FILE = ("PIP_CONFIG_FILE", "UV_CONFIG_FILE", "NPM_CONFIG_USERCONFIG", "CONDARC")

_VARIABLE = re.compile(
    r"(PIP|UV)_(.*INDEX(_URL)?|FIND_LINKS|(TRUSTED|INSECURE)_HOST|CERT|CONFIG_FILE|NATIVE_TLS|.*_MIRROR)"
    r"|(NPM_CONFIG|YARN|YARN_NPM|COREPACK_NPM)_(REGISTRY(_SERVER)?|CAFILE|USERCONFIG)"
    r"|CONDA_(CHANNELS|CHANNEL_ALIAS|SSL_VERIFY)|CONDARC|CARGO_(REGISTRIES_.*_INDEX|HTTP_CAINFO)"
    r"|RUSTUP_DIST_SERVER|GO(PROXY|SUMDB|NOSUMDB|PRIVATE)"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|GIT_SSL_CAINFO",
    re.IGNORECASE,
)
# The user's proxy is among these, since the sandbox's own takes its place.
_PRIVATE_SETTING = re.compile(
    r"auth|token|passw|secret|credential|user_?name|header|key|client.?(ssl.)?cert|certfile|(?<!go)prox[yi]",
    re.IGNORECASE,
)
_PRIVATE_ELEMENT = re.compile(r"<!--.*?-->|<(servers|proxies|properties)>.*?</\1>", re.DOTALL)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@|/t/[\w-]+(?=/)")  # the second is conda's token
_URL = re.compile(r"https?://[^\s\"'<>,|]+")
_PLACE = re.compile(r"cert|ca.?(file|info|bundle)|ssl.verify|index|find.links", re.IGNORECASE)
_PATH = re.compile(r"(?:file://|(?<![^\s=\"'\[,]))(/[^/\s\"',\]][^\s\"',\]]*)")
_GIT_IDENTITY = re.compile(r"^\[user\]\s*\n((?:[ \t]*[^[\s].*\n?)*)", re.MULTILINE)


def mirror_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that name a mirror or the certificates to trust, without credentials."""
    return {
        name: _URL_CREDENTIALS.sub("", value)
        for name, value in variables.items()
        if _VARIABLE.fullmatch(name)
    }


def settings_files(variables: Mapping[str, str], toolchains: Iterable[Path]) -> list[Path]:
    """Where package managers look for their settings."""
    home = Path(os.path.expanduser("~"))
    return [
        *(home / name for name in _IN_HOME),
        *map(Path, _IN_SYSTEM),
        *(folder / name for folder in toolchains for name in _IN_TOOLCHAIN),
        *(home / value for name, value in variables.items() if name.upper() in _NAMING_A_FILE),
    ]


def git_files() -> tuple[Path, Path]:
    home = Path(os.path.expanduser("~"))
    return home / ".gitconfig", home / ".config/git/config"


def read_settings(paths: Iterable[Path]) -> dict[Path, str]:
    """Those of these files that exist, and git's, each with the text that an agent may see."""
    texts = {path: _read(path) for path in paths}
    settings = {path: _public(text) for path, text in texts.items() if text}
    identity = _GIT_IDENTITY.search("".join(map(_read, git_files())))
    if identity:  # without it, `git commit` would fail
        settings[git_files()[0]] = _public(f"[user]\n{identity[1]}")
    return settings


def servers_in(texts: Iterable[str]) -> Iterator[Destination]:
    for text in texts:
        for url in _URL.findall(text):
            with suppress(ValueError):
                yield Destination.of_url(url)


def paths_in(texts: Iterable[str]) -> Iterator[Path]:
    """The certificates and the folders of packages that these settings name."""
    for text in texts:
        for setting in filter(_PLACE.search, _settings(text)):
            yield from (Path(unquote(path)) for path in _PATH.findall(setting))


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace") if path.is_file() else ""
    except OSError:
        return ""


def _public(text: str) -> str:
    if text.lstrip().startswith("<"):
        return _URL_CREDENTIALS.sub("", _PRIVATE_ELEMENT.sub("", text))
    return _URL_CREDENTIALS.sub("", "".join(map(_public_setting, _settings(text))))


def _public_setting(setting: str) -> str:
    """A setting without its comments, or its private lines and the lines that are indented beneath those."""
    kept, private_depth = [], None
    for line in setting.splitlines(keepends=True):
        depth = len(line) - len(line.lstrip())
        if line.lstrip()[:1] in ("", "#", ";") or (private_depth is not None and depth > private_depth):
            continue
        # A word in a mirror's address or a section's name makes nothing private.
        words = "" if line.startswith("[") else _URL.sub("", line)
        private_depth = depth if _PRIVATE_SETTING.search(_PATH.sub("", words)) else None
        if private_depth is None:
            kept.append(line)
    return "".join(kept)


def _settings(text: str) -> list[str]:
    """Each line that is not indented, together with the indented ones that follow it."""
    return re.split(r"(?m)^(?=\S)", text)

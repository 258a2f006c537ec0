"""``pi-bridge models``"""

from contextlib import suppress
from typing import Annotated

from pi_bridge.cli._output import FLAG, ExitStatus, complain, plain
from pi_bridge.models import ModelInfo, search

_HEADINGS = ("Model", "Window", "$/M in", "$/M out", "Key")


def models(*text: str, pi_config: Annotated[bool, FLAG] = False) -> int:
    """List Pi's models, with their window, their price and whether their key is set.

    Args:
        text: Only those whose "provider/model" has all these words.
        pi_config: Include the models and logins of your own Pi.
    """
    words = " ".join(text)
    found = search(words, pi_config=pi_config)
    if not found:
        complain(f"No model's name has {words!r} in it. Without TEXT, this command lists them all.")
        return ExitStatus.UNFINISHED
    rows = [_HEADINGS, *map(_row, found)]
    name, window, price_in, price_out, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = (
        f"{r[0]:{name}}  {r[1]:>{window}}  {r[2]:>{price_in}}  {r[3]:>{price_out}}  {r[4]}" for r in rows
    )
    with suppress(BrokenPipeError):  # as under `| head`
        print(plain("\n".join(lines)), flush=True)
    return ExitStatus.DONE


def _row(model: ModelInfo) -> tuple[str, ...]:
    prices = (f"{model.price.input:.4g}", f"{model.price.output:.4g}") if model.price else ("-", "-")
    needed = model.key_variables[-1] if model.key_variables else "a login of Pi's"
    key = "set" if model.has_key else f"not set: {needed}"
    return f"{model.provider}/{model.name}", f"{model.context_window:,}", *prices, key

"""What model requests use and cost."""

import attrs


@attrs.frozen
class Usage:
    """Tokens and their cost. Values add with `+` and `sum`.

    Attributes:
        input_tokens: Tokens sent that did not come from the provider's cache.
        output_tokens: Tokens that the model wrote, its reasoning included.
        cache_read_tokens: Tokens sent that came from the cache.
        cache_write_tokens: Tokens sent that were added to the cache.
        cost: US dollars, or `None` when a price is unknown.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None

    @property
    def total_tokens(self) -> int:
        """The sum of the four counts."""
        return self.input_tokens + self.output_tokens + self.cache_read_tokens + self.cache_write_tokens

    def __add__(self, other: "Usage") -> "Usage":
        if not isinstance(other, Usage):
            return NotImplemented
        if self.cost is not None and other.cost is not None:
            cost: float | None = self.cost + other.cost
        else:
            # A sum that leaves out unpriced tokens would understate the bill.
            unpriced, rest = (self, other) if self.cost is None else (other, self)
            cost = None if unpriced.total_tokens else rest.cost
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            cost,
        )

    def __radd__(self, other: int) -> "Usage":
        return self if other == 0 else NotImplemented

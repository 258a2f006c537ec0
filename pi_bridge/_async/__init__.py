"""The awaited API, shared by trio and asyncio. A `Passage` is all that differs between them."""

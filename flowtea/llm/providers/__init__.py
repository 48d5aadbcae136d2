"""One module for each back end. They are reached through `llm.model`, and export nothing."""

__all__: list[str] = []

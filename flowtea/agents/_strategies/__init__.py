"""Reasoning strategies, a module each. `flowtea.agents` exports them."""

"""Measures of how closely a storm set resembles observed rain. `docs/measures.md` defines each one."""

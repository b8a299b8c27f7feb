from tests.support.changes import run_fab

__all__ = ["run_fab"]

"""A cluster as one self-contained HTML page."""

from placement_sched.report.page import render_report

__all__ = ["render_report"]

"""`fairgpu report`. It reads only the database, from any thread but the controller's. Start reading at books.py."""

from fairgpu.reports.report import By, report

__all__ = ["By", "report"]

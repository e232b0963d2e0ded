"""`fairgpu report`. It reads only the database, from any thread but the controller's. Start reading at books.py."""

from fairgpu.controller.reports.books import By, report

__all__ = ["By", "report"]

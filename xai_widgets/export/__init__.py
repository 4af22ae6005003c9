"""Figures, tables and files, made from records alone."""

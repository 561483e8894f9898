"""Readers and writers of tables and imaging files."""

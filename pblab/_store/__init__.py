"""The record: file formats and the run folder."""

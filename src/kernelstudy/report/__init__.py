"""Turn a run into tables, plots, pages and terminal output."""

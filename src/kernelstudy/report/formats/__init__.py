"""One module for each kind of file or text that a report is written as."""

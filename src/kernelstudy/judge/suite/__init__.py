"""`judge PROBLEMS/ CANDIDATES/`: many problems, each judged in a job of its own."""
